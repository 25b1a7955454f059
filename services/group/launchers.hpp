#pragma once

#include "actors/worker/state.hpp"
#include "ferry/group.hpp"

// How the processes of a job learn each other's worker addresses.

namespace ferry::detail {

/// This process's rank, and the worker address of every rank.
struct Roster {
  int rank = 0;
  std::vector<WorkerAddress> addresses;
};

/// The settings that a torchrun-style launcher puts in the environment.
struct Meeting {
  int rank = 0;
  int size = 0;
  std::string address;  ///< Where rank 0 listens.
};

/// Implements `Group::join`. The environment tells which launcher started the process.
Task<Result<Group>> join_by_launcher(Worker worker, GroupOptions options);

Task<Result<Roster>> meet_at_master(const Worker& worker, const Meeting& meeting,
                                    Nanoseconds timeout);
Task<Result<Roster>> meet_through_pmix(const Worker& worker, Nanoseconds timeout);

}  // namespace ferry::detail
