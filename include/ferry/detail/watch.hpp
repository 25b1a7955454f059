#pragma once

#include "ferry/detail/executor.hpp"
#include "ferry/detail/operation.hpp"
#include "ferry/detail/ref.hpp"

namespace ferry::detail {

/// A job that is scheduled on its `home` executor when an operation is done. The operation may
/// belong to any executor. Only the owner of its future watches it, from the thread of `home`.
class Watch : public Job, Waiter {
 public:
  ~Watch() override { unwatch(); }

  void watch(OperationBase& operation, Executor& home) {
    home_ = &home;
    if (&operation.executor() == &home) [[likely]] {
      watched_ = &operation;
      operation.set_waiter(this);
    } else {
      watch_across(operation);
    }
  }

  /// Ends the watch, also if the job is ready already. The operation must still exist.
  void unwatch() noexcept;

 private:
  class Bridge;

  void notify() noexcept final {
    watched_ = nullptr;
    home_->schedule(*this);
  }
  void watch_across(OperationBase& operation);

  Executor* home_ = nullptr;
  OperationBase* watched_ = nullptr;
  Bridge* bridge_ = nullptr;
};

}  // namespace ferry::detail
