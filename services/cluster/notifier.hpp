#pragma once

#include "core/runtime/pending.hpp"

namespace ferry::detail {

/// A condition variable for the tasks of one loop. Its owner notifies it before it goes, or drops
/// the waits.
class Notifier {
 public:
  /// Done at the next `notify`.
  Future<void> wait(Executor& executor) {
    auto* waiting = new Pending<void>(executor, "the wait for the cluster");
    waiting_.push_back(*waiting);
    return future_of(*waiting);
  }

  /// The same, but `timed_out` at `deadline`.
  Future<void> wait(Executor& executor, TimePoint deadline) {
    return wait(executor).timeout(deadline - Clock::now());
  }

  void notify() noexcept { finish_all<void>(waiting_, {}); }

 private:
  List<Pending<void>> waiting_;
};

}  // namespace ferry::detail
