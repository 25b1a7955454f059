#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "ferry/future.hpp"

namespace ferry::detail {

/// An operation that code outside the worker carries out, and that may use the variables of the
/// task that awaits it. That code holds a reference until it has called `finish`.
template <class T>
class ExternalWork : public Operation<T> {
 public:
  using Operation<T>::Operation;

  [[nodiscard]] bool runs_elsewhere() const noexcept override {
    const std::lock_guard lock(mutex_);
    return !finished_;
  }

  void keep_while_running(const std::shared_ptr<void>& frames) noexcept override {
    const std::lock_guard lock(mutex_);
    if (!finished_) frames_ = frames;
  }

  /// Any thread, once. The outcome is dropped if the operation has ended in another way.
  void finish(Result<T> outcome) noexcept {
    std::shared_ptr<void> frames;
    {
      const std::lock_guard lock(mutex_);
      finished_ = true;
      frames = std::move(frames_);
    }
    // The last step is from the ready queue, because an outcome's destructor is user code.
    auto end = [self = Ref<ExternalWork>(*this), outcome = std::move(outcome),
                frames = std::move(frames)]() mutable {
      if (!self->done()) self->complete(std::move(outcome));
    };
    Executor& home = this->executor();
    home.post([&home, end = std::move(end)]() mutable { home.defer(std::move(end)); });
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<void> frames_;
  bool finished_ = false;
};

}  // namespace ferry::detail
