#pragma once

#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "ferry/task.hpp"

// The operation behind `Worker::spawn`.

namespace ferry::detail {

template <class F, class... Args>
concept TaskFunction =
    is_task<std::invoke_result_t<F&, Args...>> || is_task<std::invoke_result_t<F&, Args&...>>;

/// Passes stored arguments as rvalues, or as lvalues if that is what `function` takes.
template <class F, class... Args>
auto invoke_stored(F& function, Args&... args) {
  if constexpr (std::is_invocable_v<F&, Args...>) {
    return std::invoke(function, std::move(args)...);
  } else {
    return std::invoke(function, args...);
  }
}

template <class F, class... Args>
using TaskOf = decltype(invoke_stored(std::declval<F&>(), std::declval<Args&>()...));

template <class F, class... Args>
using TaskOperation = OperationOf<typename TaskOf<F, Args...>::ValueType>;

/// A task, with the callable and the arguments that its frame may refer to.
template <class F, class... Args>
class Spawned final : public TaskOperation<F, Args...>, public Fiber, public Stoppable {
  using Base = TaskOperation<F, Args...>;
  using Outcome = typename Base::Outcome;
  using Failure = typename Outcome::ErrorType;

 public:
  Spawned(Executor& executor, F function, Args... args)
      : Base(executor),
        Fiber(executor),
        call_(std::in_place, std::move(function), std::move(args)...) {}

  void enqueue() noexcept {
    this->executor().host_task(*this);
    this->executor().schedule(*this);
  }

 private:
  void run() noexcept override {
    const OriginScope scope(origin());
    if (this->cancel_reason()) return end(Failure(this->cancel_error("the task")));
    if (!task_) {
      if (this->executor().closed()) return on_executor_close();
      auto created = guarded("a task", [this] {
        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): set until the task ends.
        auto invoke = [](auto&... stored) { return invoke_stored(stored...); };
        begin_task(task_.emplace(std::apply(invoke, *call_)), *this, {});
      });
      if (!created) return end(Failure(created.error()));
    }
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): created above.
    if (resume()) end(guarded("a task", [this] { return finish_task(std::move(*task_)); }));
  }

  void on_cancel() noexcept override {
    // The frame may be running further up the stack, so it is destroyed from the ready queue.
    this->executor().defer([self = Ref<Spawned>(*this)] {
      if (!self->done()) self->run();
    });
  }

  void on_executor_close() noexcept override { end(Failure(worker_stopped_error())); }

  void on_unobserved() noexcept override {
    report_unobserved(this->executor(), this->outcome().error(), "a task");
  }

  void end(Outcome outcome) noexcept {
    unwatch();
    List<Stoppable>::remove(*this);
    destroy_awaited();
    task_.reset();
    call_.reset();
    this->complete(std::move(outcome));
  }

  std::optional<std::tuple<F, Args...>> call_;
  std::optional<TaskOf<F, Args...>> task_;
};

/// Any thread. Starts `function(args...)` from the executor's ready queue.
template <class F, class... Args>
auto spawn(Executor& executor, F function, Args... args) {
  auto* task = new Spawned<F, Args...>(executor, std::move(function), std::move(args)...);
  auto future = future_of(*task);
  task->start([task] { task->enqueue(); });
  return future;
}

/// Like `spawn`, but runs the task at once, up to its first wait. Only for a job of the ready
/// queue, where user code may run.
template <class F, class... Args>
auto spawn_and_run(Executor& executor, F function, Args... args) {
  auto* task = new Spawned<F, Args...>(executor, std::move(function), std::move(args)...);
  auto future = future_of(*task);
  executor.host_task(*task);
  static_cast<Job*>(task)->run();
  return future;
}

}  // namespace ferry::detail
