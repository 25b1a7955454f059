#pragma once

#include <coroutine>
#include <utility>

#include "ferry/detail/watch.hpp"

namespace ferry::detail {

/// The trampoline under one spawned task and the tasks that it awaits. Every switch between frames
/// comes back here, so the stack stays flat whether or not the compiler makes tail calls.
class Fiber : public Watch {
 public:
  explicit Fiber(Executor& home) noexcept : home_(home) {}

  /// False when the fiber has had its share of this turn, and must let other work run.
  bool spend_budget() noexcept { return --budget_ > 0; }

  void continue_with(std::coroutine_handle<> frame) noexcept { next_ = frame; }

  void await(OperationBase& operation, std::coroutine_handle<> frame) {
    next_ = frame;
    suspended_ = true;
    watch(operation, home_);
  }

 protected:
  /// Runs frames until one waits or the budget is spent. True when the outermost has ended.
  bool resume() noexcept {
    budget_ = steps_per_turn;
    suspended_ = false;
    while (next_) {
      if (!spend_budget()) {
        home_.schedule(*this);
        return false;
      }
      std::exchange(next_, {}).resume();
      if (suspended_) return false;
    }
    return true;
  }

 private:
  static constexpr int steps_per_turn = 256;

  Executor& home_;
  std::coroutine_handle<> next_;
  int budget_ = 0;
  bool suspended_ = false;
};

}  // namespace ferry::detail
