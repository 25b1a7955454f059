#pragma once

#include <atomic>
#include <optional>

#include "ferry/worker.hpp"

// What a group knows about each of its members.

namespace ferry::detail {

/// An operation that waits for the connection to a member.
class Deferred : public ListNode<Deferred> {
 public:
  /// Called once, after it has left the list.
  virtual void proceed(const Result<const Endpoint*>& connection) noexcept = 0;

  /// Whether it needs the connection for sending. A group that is closing still connects for it.
  bool sends = false;
  bool abandoned = false;

 protected:
  ~Deferred() = default;
};

/// Another rank of a group, or this one.
struct Member {
  explicit Member(const WorkerAddress& its_address) : address(its_address) {}

  [[nodiscard]] bool is_settled() const noexcept { return (to && from) || failure; }

  /// Any thread. Whether a call may go straight to the endpoints, and would overtake none.
  [[nodiscard]] bool is_ready() const noexcept { return connected && deferred == 0; }

  WorkerAddress address;
  /// Why the last attempt to dial it has failed, after a colon. Empty if none has.
  std::string last_attempt;

  /// The connections for sending to this member and for receiving from it, each set once. They are
  /// the same endpoint, except for this rank itself, where they are the two ends of one connection.
  std::optional<Endpoint> to;
  std::optional<Endpoint> from;
  std::optional<Error> failure;

  std::atomic<bool> connected{false};
  /// The number of postponed calls that have not been made yet.
  std::atomic<std::size_t> deferred{0};

  List<Deferred> waiting;
  std::size_t sends_waiting = 0;
  bool dialling = false;
  bool accepting = false;
};

}  // namespace ferry::detail
