#pragma once

#include "core/runtime/loop.hpp"
#include "core/runtime/pending.hpp"

namespace ferry::detail {

/// Spreads costly work, such as key exchanges, over the turns of a loop. Each turn lets a few
/// waiting tasks go on, the oldest first. So in a burst the first ones finish early, and the loop's
/// other work goes on. An admitted task holds no slot, so one that then waits for a silent peer
/// delays no other.
class AdmissionQueue final : Job {
 public:
  explicit AdmissionQueue(Loop& loop) noexcept : loop_(loop) {}

  /// On the loop's thread.
  Future<void> wait() {
    auto* waiter = new Pending<void>(loop_, "the wait for admission");
    waiters_.push_back(*waiter);
    if (!linked()) loop_.in_next_turn(*this, true);
    return future_of(*waiter);
  }

 private:
  static constexpr int admitted_per_turn = 16;

  void run() noexcept override {
    for (int count = 0; count < admitted_per_turn && !waiters_.empty(); ++count) {
      waiters_.front()->finish({});
      loop_.count_work();
    }
    if (!waiters_.empty()) loop_.in_next_turn(*this, true);
  }

  Loop& loop_;
  List<Pending<void>> waiters_;
};

}  // namespace ferry::detail
