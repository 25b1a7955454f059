#pragma once

#include <functional>
#include <memory>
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

/// The part of a spawned task that does not depend on its type. It is for its executor's thread.
class SpawnedTask : public Fiber, public Stoppable {
 public:
  using Fiber::Fiber;

  [[nodiscard]] const SpawnedTask* as_task() const noexcept final { return this; }
  [[nodiscard]] virtual const OperationBase& operation() const noexcept = 0;

  /// Ends the task with `cancelled` before it returns, unless it has ended. The task itself must
  /// not be running. `outer` is kept for as long as its frames exist.
  virtual void cancel_now(const std::shared_ptr<void>& outer) noexcept = 0;

 protected:
  /// Destroys the frames: at once, or when the work on another thread that they await has ended.
  void let_frames_go(OperationBase& self, const std::shared_ptr<void>& outer) noexcept {
    const bool in_use = awaited() != nullptr && awaited()->runs_elsewhere();
    in_use ? destroy_frames_later(self, outer) : destroy_frames();
  }

 private:
  virtual void destroy_frames() noexcept = 0;
  void destroy_frames_later(OperationBase& self, const std::shared_ptr<void>& outer) noexcept;
};

/// A task, with the callable and the arguments that its frame may refer to.
template <class F, class... Args>
class Spawned final : public TaskOperation<F, Args...>, public SpawnedTask {
  using Base = TaskOperation<F, Args...>;
  using Outcome = typename Base::Outcome;
  using Failure = typename Outcome::ErrorType;

 public:
  Spawned(Executor& executor, F function, Args... args)
      : Base(executor),
        SpawnedTask(executor),
        call_(std::in_place, std::move(function), std::move(args)...) {}

  void enqueue() noexcept {
    this->executor().host_task(*this);
    this->executor().schedule(*this);
  }

  /// In place of `enqueue`, where user code may run. Runs the task up to its first wait.
  void run_now() noexcept {
    this->executor().host_task(*this);
    run();
  }

  [[nodiscard]] const OperationBase& operation() const noexcept override { return *this; }
  [[nodiscard]] std::string waits_for() const override { return "a task"; }

  void cancel_now(const std::shared_ptr<void>& outer) noexcept override {
    if (this->done() || !Stoppable::linked()) return;
    const OriginScope scope(origin());
    end(Failure(this->cancel_error("the task")), outer);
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

  void end(Outcome outcome, const std::shared_ptr<void>& outer = {}) noexcept {
    unwatch();
    List<Stoppable>::remove(*this);
    let_frames_go(*this, outer);
    this->complete(std::move(outcome));
  }

  void destroy_frames() noexcept override {
    destroy_awaited();
    task_.reset();
    call_.reset();
  }

  std::optional<std::tuple<F, Args...>> call_;
  std::optional<TaskOf<F, Args...>> task_;
};

/// Any thread. Starts `function(args...)` from the executor's ready queue.
template <class F, class... Args>
auto spawn(Executor& executor, F function, Args... args) {
  auto* task = new Spawned<F, Args...>(executor, std::move(function), std::move(args)...);
  auto future = future_of(*task);
  task->forget_deadline();
  task->start([task] { task->enqueue(); });
  return future;
}

/// Like `spawn`, but runs the task at once, up to its first wait. Only for a job of the ready
/// queue, where user code may run.
template <class F, class... Args>
auto spawn_and_run(Executor& executor, F function, Args... args) {
  auto* task = new Spawned<F, Args...>(executor, std::move(function), std::move(args)...);
  auto future = future_of(*task);
  task->run_now();
  return future;
}

}  // namespace ferry::detail
