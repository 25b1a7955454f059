#pragma once

#include <deque>
#include <optional>

#include "core/runtime/pending.hpp"
#include "ferry/cluster.hpp"
#include "services/cluster/exit_notice.hpp"

namespace ferry::detail {

/// The member events that one reader has not taken. The reader is a `MemberEvents` or an actor.
/// Calls are for the worker's thread unless they say otherwise.
class EventQueue : public std::enable_shared_from_this<EventQueue> {
 public:
  /// How many events may wait, beyond one for each member.
  static constexpr std::size_t capacity = 256;

  /// Any thread. It starts with a `joined` for each of `members`.
  EventQueue(std::shared_ptr<WorkerState> worker, const std::vector<MemberInfo>& members);

  /// Any thread.
  Future<MemberEvent> next();

  /// Makes `observer` the reader. The queue then keeps itself until that exits or `close`.
  void send_to(const caf::actor& observer);

  [[nodiscard]] bool is_full(std::size_t members) const noexcept {
    return events_.size() >= capacity + members;
  }
  void push(MemberEvent event);

  /// Replaces the events by an `overflow`, and a `joined` for each of `members`.
  void overflow(const std::vector<MemberInfo>& members);

  /// `next` gives `why` after the events that are left.
  void close(const Error& why);

 private:
  class Next;

  void add_joins(const std::vector<MemberInfo>& members);
  void hand_out();
  void send_next();
  void forget_observer();

  const std::shared_ptr<WorkerState> worker_;
  std::deque<MemberEvent> events_;
  List<Pending<MemberEvent>> readers_;
  std::optional<Error> closed_;

  caf::strong_actor_ptr observer_;
  std::optional<ExitNotice> observer_exit_;
  std::size_t unhandled_ = 0;
};

}  // namespace ferry::detail
