#pragma once

#include "actors/worker/state.hpp"
#include "ferry/group.hpp"

// How the processes of a job learn each other's worker addresses.

namespace ferry::detail {

struct Roster {
  int rank = 0;
  std::vector<WorkerAddress> addresses;
};

/// What a torchrun-style launcher says.
struct Meeting {
  int rank = 0;
  int size = 0;
  std::string address;  ///< Where rank 0 listens.
};

/// Picks the launcher by the environment.
Task<Result<Group>> join_by_launcher(Worker worker, GroupOptions options);

Task<Result<Roster>> meet_at_master(const Worker& worker, const Meeting& meeting,
                                    Nanoseconds timeout);
Task<Result<Roster>> meet_through_pmix(const Worker& worker, Nanoseconds timeout);

}  // namespace ferry::detail
