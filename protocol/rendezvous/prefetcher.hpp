#pragma once

#include "protocol/rendezvous/rendezvous_receive.hpp"

namespace ferry::detail {

/// Decides when an announced payload that no receive has asked for is fetched all the same, so that
/// its sender can finish. That costs a copy and some of the budget, so a message first gets a grace
/// period in which its receive may be posted.
class Prefetcher : Immovable {
 public:
  Prefetcher(CreditIssuer& credit, SessionHost& host, Nanoseconds grace) noexcept
      : credit_(credit), host_(host), grace_(grace) {}

  // A message leaves by itself, when it starts or is destroyed.
  void add(RendezvousReceive& message) noexcept { fresh_.push_back(message); }
  void add_on_demand(RendezvousReceive& message) noexcept { on_demand_.push_back(message); }

  /// A receive has asked for message `number`, or its payload has moved on.
  void on_progress(std::uint64_t number) noexcept;

  /// Starts what is due and fits the budget. Messages below `urgent_below` get no grace, and while
  /// `closing` none does.
  void advance(TimePoint now, std::uint64_t urgent_below, bool closing) noexcept;
  [[nodiscard]] TimePoint deadline() const noexcept { return next_due_; }

  /// Whether a message is due, and waits for room in the budget.
  [[nodiscard]] bool is_backed_up() const noexcept { return !overdue_.empty(); }

  /// For a side that is closing, after `advance`: a message that was not started, or null.
  [[nodiscard]] RendezvousReceive* first_left_over() const noexcept { return on_demand_.front(); }

 private:
  bool try_start(RendezvousReceive& message) noexcept;

  CreditIssuer& credit_;
  SessionHost& host_;
  Nanoseconds grace_;

  List<RendezvousReceive> fresh_;      ///< Their grace starts in the next turn.
  List<RendezvousReceive> waiting_;    ///< For a receive, or the end of their grace.
  List<RendezvousReceive> overdue_;    ///< For a receive, or room in the budget.
  List<RendezvousReceive> on_demand_;  ///< For a receive alone.
  bool receives_keep_up_ = false;
  TimePoint kept_up_at_;
  TimePoint next_due_ = TimePoint::max();
};

}  // namespace ferry::detail
