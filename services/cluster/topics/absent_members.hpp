#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "actors/caf/compat.hpp"
#include "core/runtime/waits.hpp"

namespace ferry::detail {

/// What one side of a topic remembers of the members that it has given up, in case they return. A
/// dead member looks the same, so only the latest are kept.
template <class Value>
class AbsentMembers {
 public:
  static constexpr std::size_t most = 1024;

  void add(const caf::strong_actor_ptr& actor, Value value) {
    entries_.push_back({actor->id(), actor->node(), std::move(value)});
    if (entries_.size() <= most) return;
    entries_.pop_front();
    last_overflow_ = Clock::now();
  }

  std::optional<Value> take(const caf::strong_actor_ptr& actor) {
    const auto found = std::ranges::find_if(entries_, [&actor](const Entry& each) {
      return each.actor == actor->id() && each.node == actor->node();
    });
    if (found == entries_.end()) return std::nullopt;
    Value value = std::move(found->value);
    entries_.erase(found);
    return value;
  }

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  void clear() noexcept { entries_.clear(); }

  /// When a member was last forgotten for lack of room.
  [[nodiscard]] TimePoint last_overflow() const noexcept { return last_overflow_; }

 private:
  struct Entry {
    caf::actor_id actor;
    caf::node_id node;
    Value value;
  };

  std::deque<Entry> entries_;
  TimePoint last_overflow_ = TimePoint::min();
};

}  // namespace ferry::detail
