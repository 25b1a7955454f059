#pragma once

#include <atomic>
#include <optional>

#include "ferry/worker.hpp"

namespace ferry::detail {

/// An operation that waits for the connection to a member.
class Deferred : public ListNode<Deferred> {
 public:
  /// Called once, after it has left the list.
  virtual void proceed(const Result<const Endpoint*>& connection) noexcept = 0;

  /// Whether it needs the connection for sending. A group that is closing still connects for it.
  bool sends = false;

 protected:
  ~Deferred() = default;
};

/// Another rank of a group, or this one.
struct Member {
  explicit Member(const WorkerAddress& its_address) : address(its_address) {}

  [[nodiscard]] bool is_settled() const noexcept { return (to && from) || failure; }

  const WorkerAddress address;

  /// Set once. They are one connection, except to this rank itself.
  std::optional<Endpoint> to;
  std::optional<Endpoint> from;
  std::optional<Error> failure;

  /// Set when nothing waits any more. From then on, any thread may use the two endpoints.
  std::atomic<bool> ready{false};

  List<Deferred> waiting;
  std::size_t sends_waiting = 0;
  bool dialling = false;
  bool accepting = false;
};

}  // namespace ferry::detail
