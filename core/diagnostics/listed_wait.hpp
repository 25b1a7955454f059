#pragma once

#include <memory>

#include "ferry/detail/operation.hpp"
#include "ferry/detail/source_line.hpp"

namespace ferry::detail {

/// The time of the turn, which costs no reading of the clock, or else the present.
inline TimePoint recent_time(const Executor& executor) noexcept {
  return executor.in_turn() ? executor.turn_time() : Clock::now();
}

/// Makes an operation show in dumps until it is done, even if no task awaits it.
struct ListedWait final : OperationBase::Extension, ListNode<ListedWait>, Pooled {
  /// On the operation's thread. `who` must be a literal.
  static void add(List<ListedWait>& list, OperationBase& operation, const char* who,
                  SourceLine line) {
    auto wait = std::make_unique<ListedWait>();
    wait->operation = &operation;
    wait->who = who;
    wait->line = line;
    wait->since = recent_time(operation.executor());
    list.push_back(*wait);
    operation.add_extension(std::move(wait));
  }

  const OperationBase* operation = nullptr;
  const char* who = nullptr;
  SourceLine line;
  TimePoint since;
};

}  // namespace ferry::detail
