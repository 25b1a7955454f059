#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/worker/state.hpp"

// How the processes of a job learn each other's worker addresses: through PMIx, or at rank 0.
// There, each other rank connects with an enrolment as its greeting. Rank 0 answers with success or
// an error, and then with all addresses.

namespace ferry::detail {

/// This process's rank, and the worker address of every rank.
struct Roster {
  int rank = 0;
  std::vector<WorkerAddress> addresses;
  /// Rank 0's address with the host that this rank has dialled added, which may be translated.
  std::optional<WorkerAddress> master_as_dialled;
};

/// Where and with whom to meet, as the launcher's variables say.
struct Meeting {
  int rank = 0;
  int size = 0;
  std::string host;                         ///< Of rank 0.
  std::string host_origin = "MASTER_ADDR";  ///< For errors.
  /// Rank 0 listens on the first that is free, and the others dial them all.
  std::vector<std::uint16_t> ports;
  /// Whether the first port comes from the user. The rest are spare ports, which Ferry chose.
  bool has_given_port = true;
  /// Tells this job from others that may use the same ports. Empty if there is only a given port.
  std::string job;
  /// A hash of the launcher's name for this run, or 0 if it has given none.
  std::uint64_t run = 0;
  bool is_on_one_host = false;  ///< False if the launcher does not say.

  [[nodiscard]] bool is_spare(std::size_t index) const noexcept {
    return index > 0 || !has_given_port;
  }
};

/// What a rank tells rank 0.
struct Enrolment {
  int rank = 0;
  int size = 0;
  Nanoseconds timeout{};
  Nanoseconds time_left{};
  std::string address;
  std::optional<std::string> job;  ///< A rank of wire version 1 names none.
  bool can_change_host = false;
  std::uint64_t run = 0;
};

/// The form for a spare port is one that a rank 0 of wire version 1 rejects. It would otherwise
/// admit the rank without a look at the job.
std::string encode_enrolment(const Enrolment& enrolment, bool for_spare_port);
std::optional<Enrolment> decode_enrolment(std::string_view greeting);

inline constexpr Tag meeting_outcome_tag = "verdict";
inline constexpr Tag meeting_addresses_tag = "addresses";

/// The code of a rejection that means "dial again". As an outcome, it also asks for a new worker
/// address, and its text lists the hosts for that.
inline constexpr Errc enrol_again = Errc::not_found;

/// The code of a rejection by the rank's own job, which no other port or later attempt can mend.
inline constexpr Errc enrolment_is_wrong = Errc::invalid_argument;

/// How long to pause after a failed attempt. It grows with the time since `start`, and differs
/// among ranks, so that a large job does not flood the name server or rank 0.
Nanoseconds pause_before_retry(TimePoint start, int rank);

/// The part of rank 0, and that of each other rank.
Task<Result<Roster>> gather_ranks(const Worker& worker, const Meeting& meeting,
                                  Nanoseconds timeout);
Task<Result<Roster>> enrol_at_master(const Worker& worker, const Meeting& meeting,
                                     Nanoseconds timeout);

/// Whether this build has PMIx.
bool has_pmix() noexcept;
Task<Result<Roster>> meet_through_pmix(const Worker& worker, Nanoseconds timeout);

}  // namespace ferry::detail
