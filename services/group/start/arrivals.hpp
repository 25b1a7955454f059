#pragma once

#include <memory>

#include "core/runtime/pending.hpp"
#include "services/group/start/meeting.hpp"

namespace ferry::detail {

/// Rank 0's record of the other ranks. Each holds its place for as long as its connection lasts.
/// Calls are for the worker's thread.
class Arrivals : public std::enable_shared_from_this<Arrivals> {
 public:
  struct Place {
    Place(Enrolment its_enrolment, WorkerAddress its_address)
        : enrolment(std::move(its_enrolment)), address(its_address) {}

    Enrolment enrolment;
    WorkerAddress address;
    std::string peer_address;
    TimePoint deadline;
    std::optional<Endpoint> endpoint;  ///< Empty while the connection is being accepted.
    int claims = 0;                    ///< How many other processes wait to take this place.
  };

  Arrivals(std::shared_ptr<WorkerState> worker, Meeting meeting, Nanoseconds timeout);

  void on_request(ConnectionRequest request, bool on_spare_port);

  /// Done when every rank has come and has just been heard from, or at the deadline, which is the
  /// earliest of theirs. A `timed_out` then names those that are missing.
  Task<Result<void>> await_all();

  /// By rank. It is null for rank 0, and for a rank that is not here.
  [[nodiscard]] const std::vector<std::shared_ptr<Place>>& places() const noexcept {
    return places_;
  }

  /// Frees a rank's place, and gives its connection, if it has one.
  std::optional<Endpoint> dismiss(std::size_t rank);

  /// Admits nobody from now on, and gives the connections.
  Task<std::vector<Endpoint>> finish();

 private:
  Result<std::shared_ptr<Place>> screen(const std::string& greeting, bool on_spare_port) const;
  static Task<void> admit(std::shared_ptr<Arrivals> self, std::shared_ptr<Place> place,
                          ConnectionRequest request);
  static Task<bool> check_presence(std::shared_ptr<Arrivals> self, std::shared_ptr<Place> place);
  Task<void> check_all();
  void vacate(const Place& place);
  void note_change();
  Future<void> next_change(TimePoint until);
  [[nodiscard]] std::pair<TimePoint, Nanoseconds> deadline_and_timeout() const;
  [[nodiscard]] std::vector<int> missing() const;

  const std::shared_ptr<WorkerState> worker_;
  const Meeting meeting_;
  const Nanoseconds timeout_;
  const TimePoint deadline_;
  std::vector<std::shared_ptr<Place>> places_;
  std::vector<bool> has_left_;  ///< By rank: whether it ever gave up its place.
  std::string last_rejection_;
  std::uint64_t changes_ = 0;
  int accepting_ = 0;
  bool is_over_ = false;
  List<Pending<void>> waiting_;
};

}  // namespace ferry::detail
