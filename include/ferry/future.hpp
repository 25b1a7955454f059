#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "ferry/detail/future_state.hpp"
#include "ferry/detail/is_task.hpp"
#include "ferry/detail/operation.hpp"
#include "ferry/detail/storage.hpp"
#include "ferry/detail/watch.hpp"
#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// `Future`, which every asynchronous call returns. docs/workers.md is the guide.

namespace ferry {

template <class T, class E = Error>
class Future;

template <class T, class E, class Runner>
class Via;

namespace detail {

template <class R>
using FutureOf = Future<typename AsResult<R>::ValueType, typename AsResult<R>::ErrorType>;

template <class R>
using OperationOf = Operation<typename AsResult<R>::ValueType, typename AsResult<R>::ErrorType>;

/// The future of a new operation. It takes over the operation's first reference.
template <class T, class E>
Future<T, E> future_of(Operation<T, E>& operation) noexcept {
  return Access::make<Future<T, E>>(&operation);
}

template <class T, class E>
Operation<T, E>& operation_of(const Future<T, E>& future) noexcept {
  return Access::state(future).operation();
}

/// Consumes a future that is ready.
template <class T, class E>
[[gnu::always_inline]] inline Result<T, E> take_result(Future<T, E>& future) noexcept {
  return Access::state(future).take();
}

template <class T, class E, class F>
auto when_done(Future<T, E> source, F function);

}  // namespace detail

/// The outcome of an operation that has already started. One thread uses it at a time, and that
/// may be any thread. Taking the result (`co_await`, `wait`, `then`) consumes it.
///
/// Dropping it never blocks. A send or a task goes on, and its failure is logged. A receive is
/// withdrawn, and a message that it had matched becomes receivable again.
template <class T, class E>
class [[nodiscard]] Future {
 public:
  /// Holds nothing, like a consumed future.
  Future() = default;
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;
  ~Future() = default;

  /// False once the future was consumed or moved from.
  [[nodiscard]] bool valid() const noexcept { return state_.valid(); }

  /// Whether `wait` would return at once. It does not drive a local worker.
  [[nodiscard]] bool ready() const noexcept { return state_.ready(); }

  /// Blocks until the operation ends, driving this thread's local workers meanwhile. In code that a
  /// worker is running, a future that is not ready gives `would_deadlock` and stays valid.
  Result<T, E> wait() {
    if (!ready() && !operation().block())
      return E(operation().executor().inherited() ? detail::inherited_error()
                                                  : detail::would_deadlock_error());
    return detail::take_result(*this);
  }

  /// Asks the operation to end with `cancelled`. The result tells whether that came in time.
  void cancel() {
    if (!ready()) operation().request_cancel(Errc::cancelled);
  }

  /// Cancels the operation with `timed_out` once `limit` has passed. The earliest limit applies.
  /// Unlike `cancel`, it also ends a transfer that has begun, once that has made no progress for as
  /// long as `limit`, and at least 100 ms.
  Future timeout(Duration limit) && {
    if (!ready()) operation().set_timeout(limit.get());
    return std::move(*this);
  }

  /// Gives the operation, such as a spawned task, a name for `Context::dump` and `ferry top`.
  Future named(std::string_view name) && {
    if (!ready()) operation().set_name(name);
    return std::move(*this);
  }

  /// Drops the future on purpose. So a send goes on, and a receive is withdrawn.
  void detach() && noexcept { const Future dropped(std::move(*this)); }

  /// Calls `function(Result<T, E>)` once on the worker, and returns the future of what it returns.
  /// Cancelling that future cancels this one; dropping it does not stop the call.
  template <std::invocable<Result<T, E>> F>
  auto then(F function) && {
    detail::refuse_task<std::invoke_result_t<F&, Result<T, E>>>();
    return detail::when_done(std::move(*this),
                             [function = std::move(function)](Future& finished) mutable {
                               return function(finished.wait());
                             });
  }

  /// Runs the continuation elsewhere, as in `via(runner).then(function)`. The worker calls `runner`
  /// once with a `std::function<void()>` to run. See also `in_actor` in actor.hpp.
  template <std::invocable<std::function<void()>> Runner>
  Via<T, E, Runner> via(Runner runner) && {
    return detail::Access::make<Via<T, E, Runner>>(std::move(*this), std::move(runner));
  }

 private:
  friend detail::Access;
  explicit Future(detail::Operation<T, E>* operation) noexcept : state_(operation) {}

  [[nodiscard]] detail::Operation<T, E>& operation() const noexcept { return state_.operation(); }

  mutable detail::FutureState<T, E> state_;
};

/// A future bound to the place where its continuation runs.
template <class T, class E, class Runner>
class [[nodiscard]] Via {
 public:
  /// If the runner drops the call, that counts as dropping the future.
  template <std::invocable<Result<T, E>> F>
  void then(F function) && {
    detail::refuse_task<std::invoke_result_t<F&, Result<T, E>>>();
    auto hand_over = [runner = std::move(runner_),
                      function = std::move(function)](Future<T, E>& finished) mutable {
      auto call =
          std::make_shared<std::pair<F, Future<T, E>>>(std::move(function), std::move(finished));
      runner(std::function<void()>([call = std::move(call)] { call->first(call->second.wait()); }));
    };
    detail::when_done(std::move(future_), std::move(hand_over)).detach();
  }

 private:
  friend detail::Access;
  Via(Future<T, E> future, Runner runner)
      : future_(std::move(future)), runner_(std::move(runner)) {}

  Future<T, E> future_;
  Runner runner_;
};

namespace detail {

/// Logs the failure of work whose future was dropped, unless it was cancelled or closed on purpose.
void report_unobserved(Executor& executor, const Error& error, std::string_view what) noexcept;

/// On the thread of `asker`. What a wait for `operation`, which may be of any worker, is a wait
/// for.
std::string wait_for(const OperationBase& operation, const Executor& asker);

template <class T, class E, class F, class R = std::invoke_result_t<F&, Future<T, E>&>>
class Continuation final : public OperationOf<R>, public Watch {
 public:
  Continuation(Future<T, E> source, F function)
      : OperationOf<R>(operation_of(source).executor()),
        call_(std::make_unique<Call>(std::move(source), std::move(function))) {}

  void begin() { watch(operation_of(call_->source), this->executor()); }

  [[nodiscard]] std::string waits_for() const override {
    return call_ ? wait_for(operation_of(call_->source), this->executor()) : "a continuation";
  }

  [[nodiscard]] bool runs_elsewhere() const noexcept override {
    return this->executor().is_current() && call_ && operation_of(call_->source).runs_elsewhere();
  }
  void keep_while_running(const std::shared_ptr<void>& frames) noexcept override {
    if (runs_elsewhere()) operation_of(call_->source).keep_while_running(frames);
  }

 private:
  struct Call : Pooled {
    Call(Future<T, E> future, F callable)
        : source(std::move(future)), function(std::move(callable)) {}
    Future<T, E> source;
    F function;
  };

  void run() noexcept override {
    auto call = std::move(call_);
    auto outcome = guarded("a continuation", [&] { return call->function(call->source); });
    call.reset();
    this->complete(std::move(outcome));
  }

  void on_cancel() noexcept override {
    if (call_) this->forward_cancel(operation_of(call_->source));
  }

  void on_unobserved() noexcept override {
    report_unobserved(this->executor(), this->outcome().error(), "a continuation");
  }

  std::unique_ptr<Call> call_;
};

/// Calls `function(source)` on the source's worker once the source is ready.
template <class T, class E, class F>
auto when_done(Future<T, E> source, F function) {
  auto* continuation = new Continuation<T, E, F>(std::move(source), std::move(function));
  auto future = future_of(*continuation);
  continuation->start([continuation] { continuation->begin(); });
  return future;
}

}  // namespace detail
}  // namespace ferry
