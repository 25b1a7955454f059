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
  void finish(Result<T> outcome) noexcept { finish(Ref<ExternalWork>(*this), std::move(outcome)); }

  /// The outcome may refer to the task's variables, so it must go before they do. So the work
  /// counts as running until the worker has it, and the caller hands over its reference.
  static void finish(Ref<ExternalWork> work, Result<T> outcome) noexcept {
    const Ref<Executor> home(work->executor());
    // The last step is from the ready queue, because an outcome's destructor is user code.
    auto end = [work = std::move(work), outcome = std::move(outcome)]() mutable {
      const std::shared_ptr<void> frames = work->stop_running();
      Result<T> arrived = std::move(outcome);
      if (!work->done()) work->complete(std::move(arrived));
      work = {};
    };
    home->post(
        [&its_home = *home, end = std::move(end)]() mutable { its_home.defer(std::move(end)); });
  }

 private:
  std::shared_ptr<void> stop_running() noexcept {
    const std::lock_guard lock(mutex_);
    finished_ = true;
    return std::move(frames_);
  }

  mutable std::mutex mutex_;
  std::shared_ptr<void> frames_;
  bool finished_ = false;
};

}  // namespace ferry::detail
