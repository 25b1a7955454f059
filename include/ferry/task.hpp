#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "ferry/detail/fiber.hpp"
#include "ferry/detail/foreign_awaiter.hpp"
#include "ferry/detail/is_task.hpp"
#include "ferry/future.hpp"

// `Task`, Ferry's coroutine type. docs/tasks.md is the guide.

namespace ferry {

namespace detail {

/// Destroys a task that never ran. Its arguments may hold further such tasks, nested to any depth,
/// so this bounds the recursion.
void destroy_unstarted(std::coroutine_handle<> frame) noexcept;

template <class T>
void begin_task(Task<T>& task, Fiber& fiber, std::coroutine_handle<> caller) noexcept {
  const auto frame = Access::state(task);
  if (!frame) panic("use of a moved-from or consumed handle", "Task");
  frame.promise().fiber = &fiber;
  frame.promise().caller = caller;
  fiber.continue_with(frame);
}

template <class T>
T finish_task(Task<T> task) {
  auto& promise = Access::state(task).promise();
  if (promise.exception) std::rethrow_exception(promise.exception);
  return promise.take();
}

template <class T, class E>
struct FutureAwaiter {
  [[gnu::always_inline]] bool await_ready() noexcept {
    return future->ready() ? fiber->spend_budget() : fiber->try_finish(operation_of(*future));
  }
  void await_suspend(std::coroutine_handle<> frame, SourceLine line = SourceLine::here()) {
    fiber->await(operation_of(*future), frame, line);
  }
  Result<T, E> await_resume() { return take_result(*future); }

  Future<T, E>* future;
  Fiber* fiber;
};

/// Waits for a future and leaves its result in it. It always suspends.
template <class T, class E>
struct UntilReady : FutureAwaiter<T, E> {
  bool await_ready() noexcept { return false; }
  void await_resume() noexcept {}
};

template <class T>
struct TaskAwaiter {
  bool await_ready() noexcept { return false; }
  void await_suspend(std::coroutine_handle<> frame) noexcept {
    begin_task(*task, *fiber, frame);
    awaited.frame = std::exchange(Access::state(*task), {});
    fiber->push(awaited);
  }
  T await_resume() {
    using Coroutine = std::coroutine_handle<typename Task<T>::promise_type>;
    return finish_task(
        Access::make<Task<T>>(Coroutine::from_address(fiber->pop().frame.address())));
  }

  Task<T>* task;
  Fiber* fiber;
  Fiber::Awaited awaited;
};

/// `co_await ThisFiber()` gives the fiber that runs the task.
struct ThisFiber : std::suspend_never {
  [[nodiscard]] Fiber& await_resume() const noexcept { return *fiber; }
  Fiber* fiber = nullptr;
};

class PromiseBase : public Pooled {
 public:
  std::suspend_always initial_suspend() noexcept { return {}; }
  std::suspend_always final_suspend() noexcept {
    fiber->continue_with(caller);
    return {};
  }
  void unhandled_exception() noexcept { exception = std::current_exception(); }

  template <class T, class E>
  FutureAwaiter<T, E> await_transform(Future<T, E>& future) noexcept {
    return {&future, fiber};
  }
  template <class T, class E>
  FutureAwaiter<T, E> await_transform(Future<T, E>&& future) noexcept {
    return {&future, fiber};
  }
  template <class T, class E>
  UntilReady<T, E> await_transform(UntilReady<T, E> wait) noexcept {
    wait.fiber = fiber;
    return wait;
  }
  template <class T>
  TaskAwaiter<T> await_transform(Task<T>&& task) noexcept {
    return {&task, fiber, {}};
  }
  template <class T>
  TaskAwaiter<T> await_transform(const Task<T>& /*task*/) noexcept {
    static_assert(!is_task<Task<T>>, "awaiting a task consumes it: write co_await std::move(task)");
    return {};
  }
  // Not const, or the overload for foreign awaitables would be the better match.
  ThisFiber await_transform(ThisFiber /*request*/) noexcept { return {{}, fiber}; }
  template <ForeignAwaitable A>
  ForeignAwaiter<A> await_transform(A&& awaitable) {
    return ForeignAwaiter<A>(std::forward<A>(awaitable), *fiber);
  }

  Fiber* fiber = nullptr;
  std::coroutine_handle<> caller;
  std::exception_ptr exception;
};

template <class T>
struct Returns {
  void return_value(T returned) { static_cast<void>(value.emplace(std::move(returned))); }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a frame that ends has returned or thrown.
  T take() { return std::move(*value); }
  std::optional<T> value;
};

template <>
struct Returns<void> {
  void return_void() noexcept {}
  void take() noexcept {}
};

template <class T>
struct TaskPromise : PromiseBase, Returns<T> {
  TaskPromise() = default;
  Task<T> get_return_object() noexcept {
    return Access::make<Task<T>>(std::coroutine_handle<TaskPromise>::from_promise(*this));
  }
};

/// The promise of a `Task<void>`. The language forbids it a `return_value` that could assert, so
/// its name is the advice: compilers print it for `FERRY_CO_TRY` or `co_return error` in such a
/// task.
template <class T>
// NOLINTNEXTLINE(readability-identifier-naming)
struct to_return_an_error_make_it_a_Task_of_Result_void : PromiseBase, Returns<T> {
  to_return_an_error_make_it_a_Task_of_Result_void() = default;
  Task<T> get_return_object() noexcept {
    using Coroutine = std::coroutine_handle<typename Task<T>::promise_type>;
    return Access::make<Task<T>>(Coroutine::from_promise(*this));
  }
};

}  // namespace detail

/// A coroutine that starts when it is awaited or given to `Worker::spawn`, and always runs on that
/// worker. It can await futures of any worker, other tasks, and the awaitables of other libraries.
template <class T>
class [[nodiscard]] Task {
 public:
  using ValueType = T;

  // NOLINTNEXTLINE(readability-identifier-naming): the language fixes this name.
  using promise_type =
      std::conditional_t<std::is_void_v<T>,
                         detail::to_return_an_error_make_it_a_Task_of_Result_void<T>,
                         detail::TaskPromise<T>>;

  Task(Task&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Task& operator=(Task other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Task() {
    if (!state_) return;
    state_.promise().fiber != nullptr ? state_.destroy() : detail::destroy_unstarted(state_);
  }

 private:
  friend detail::Access;
  using Coroutine = std::coroutine_handle<promise_type>;
  explicit Task(Coroutine frame) noexcept : state_(frame) {}

  Coroutine state_;
};

}  // namespace ferry
