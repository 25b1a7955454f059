#pragma once

#include <coroutine>
#include <utility>

#include "ferry/detail/origin.hpp"
#include "ferry/detail/source_line.hpp"
#include "ferry/detail/watch.hpp"

namespace ferry::detail {

/// Runs one spawned task and the tasks that it awaits. It is a trampoline: every switch between
/// coroutines returns here, so the stack stays flat whether or not the compiler makes tail calls.
class Fiber : public Watch {
 public:
  /// The frame of a task that another awaits. The fiber owns it from `push` until `pop`.
  struct Awaited {
    std::coroutine_handle<> frame;
    Awaited* outer = nullptr;
  };

  explicit Fiber(Executor& home) noexcept : home_(home) {}

  void push(Awaited& awaited) noexcept { awaited.outer = std::exchange(innermost_, &awaited); }
  Awaited& pop() noexcept { return *std::exchange(innermost_, innermost_->outer); }

  /// False when the fiber has had its share of this turn, and must let other work run.
  bool spend_budget() noexcept { return --home_.steps_left_ > 0; }

  /// Whether `operation` could be finished without suspending.
  bool try_finish(OperationBase& operation) noexcept {
    return &operation.executor() == &home_ && spend_budget() && operation.try_finish();
  }

  void continue_with(std::coroutine_handle<> frame) noexcept { next_ = frame; }

  void await(OperationBase& operation, std::coroutine_handle<> frame, SourceLine line) {
    next_ = frame;
    awaited_ = &operation;
    line_ = line;
    since_ = home_.turn_time();
    watch(operation, home_);
  }

  [[nodiscard]] Executor& home() const noexcept { return home_; }

  /// Null unless the fiber is suspended. The next two say where it is, and since which turn.
  [[nodiscard]] OperationBase* awaited() const noexcept { return awaited_; }
  [[nodiscard]] SourceLine line() const noexcept { return line_; }
  [[nodiscard]] TimePoint since() const noexcept { return since_; }

  void forget_deadline() noexcept { origin_.deadline = TimePoint::max(); }

 protected:
  /// The `Origin` of the code that created the fiber.
  [[nodiscard]] Origin origin() const noexcept { return origin_; }

  /// Destroys the awaited coroutines, innermost first. Leaving that to their destructors would
  /// recurse as deeply as they are nested.
  void destroy_awaited() noexcept {
    while (innermost_ != nullptr) pop().frame.destroy();
  }

  /// Runs frames until one waits or the budget is spent. True when the outermost has ended.
  bool resume() noexcept {
    home_.steps_left_ = steps_per_turn;
    awaited_ = nullptr;
    while (next_) {
      if (!spend_budget()) {
        home_.schedule(*this);
        return false;
      }
      std::exchange(next_, {}).resume();
      if (awaited_ != nullptr) return false;
    }
    return true;
  }

 private:
  static constexpr int steps_per_turn = 256;

  Executor& home_;
  std::coroutine_handle<> next_;
  Awaited* innermost_ = nullptr;
  Origin origin_ = current_origin;
  OperationBase* awaited_ = nullptr;
  SourceLine line_;
  TimePoint since_;
};

}  // namespace ferry::detail
