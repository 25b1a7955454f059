#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <type_traits>
#include <utility>

#include "ferry/detail/external_work.hpp"
#include "ferry/detail/shared_wait.hpp"

// `spawn_blocking`, which runs a function that blocks off the worker. docs/tasks.md is the guide.

namespace ferry {
namespace detail {

class BlockingPool;

/// The part of blocking work that does not depend on its type. Either `skip` is called, or
/// `carry_out` and then `deliver`, which takes over the pool's reference.
class BlockingJob : public ListNode<BlockingJob> {
 public:
  /// Any thread, before the future is handed out.
  void submit(const Worker& worker) noexcept;

  /// Any thread, where user code may run. Skips the work if it has not started, and otherwise
  /// signals its stop token.
  void stop(const Error& reason) noexcept;

 protected:
  explicit BlockingJob(OperationBase& operation) : operation_(operation) {}
  ~BlockingJob() = default;

  [[nodiscard]] bool has_started() const noexcept { return started_; }

 private:
  friend BlockingPool;
  virtual void carry_out(const std::stop_token& token) noexcept = 0;
  virtual void deliver() noexcept = 0;
  virtual void skip(const Error& reason) noexcept = 0;

  OperationBase& operation_;
  std::stop_source stop_;
  std::atomic<bool> started_{false};
};

template <class F>
auto call_with_token(F& function, [[maybe_unused]] const std::stop_token& token) {
  if constexpr (std::is_invocable_v<F&, std::stop_token>) {
    return function(std::stop_token(token));
  } else {
    return function();
  }
}

template <class F>
using BlockingResult = decltype(call_with_token(std::declval<F&>(), std::stop_token()));

template <class F, class T = typename AsResult<BlockingResult<F>>::ValueType>
class BlockingWork final : public ExternalWork<T>, public BlockingJob {
 public:
  BlockingWork(Executor& executor, F function)
      : ExternalWork<T>(executor),
        BlockingJob(static_cast<OperationBase&>(*this)),
        function_(std::move(function)) {}

  [[nodiscard]] std::string waits_for() const override {
    return has_started() ? "blocking work" : "a thread for blocking work";
  }

  void keep_while_running(const std::shared_ptr<void>& frames) noexcept override {
    ExternalWork<T>::keep_while_running(frames);
    stop(Error(Errc::cancelled, "the task that awaited the blocking work was cancelled"));
  }

 private:
  // The function goes before `finish`, because its captures may refer to the task's variables.
  void carry_out(const std::stop_token& token) noexcept override {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): set until the work ends.
    const auto call = [&] { return call_with_token(*function_, token); };
    static_cast<void>(returned_.emplace(guarded("blocking work", call)));
    function_.reset();
  }

  void deliver() noexcept override {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it follows `carry_out`.
    ExternalWork<T>::finish(Ref<ExternalWork<T>>::adopt(this), std::move(*returned_));
  }

  void skip(const Error& reason) noexcept override {
    function_.reset();
    this->finish(reason);
  }

  void on_cancel() noexcept override {
    // A stop token's callbacks are user code.
    this->executor().defer([self = Ref<BlockingWork>(*this)] {
      if (self->done()) return;
      const Error reason = self->cancel_error("the blocking work");
      self->stop(reason);
      self->complete(reason);
    });
  }

  void on_unobserved() noexcept override {
    report_unobserved(this->executor(), this->outcome().error(), "blocking work");
  }

  std::optional<F> function_;
  std::optional<Result<T>> returned_;
};

}  // namespace detail

/// Any thread. Calls `function()` or `function(std::stop_token)` on a pool of up to 64 threads that
/// the process shares. A `T` or a `Result<T>` gives a `Future<T>` of `worker`. If 16,384 calls
/// already wait for a thread, it is `queue_full`.
///
/// The token is signalled, and work that has not started is withdrawn, when the future is cancelled
/// or times out, when the task that awaits it is destroyed, and when the worker stops. Such a
/// task's variables are kept until the function has returned, so `co_await spawn_blocking(worker,
/// [&] {...})` is safe. A future that is cancelled, times out or is dropped does not wait for the
/// function, which must then own what it uses.
template <class F>
  requires(std::is_invocable_v<F&> || std::is_invocable_v<F&, std::stop_token>)
auto spawn_blocking(const Worker& worker, F function) {
  detail::refuse_task<detail::BlockingResult<F>>();
  auto* work = new detail::BlockingWork<F>(detail::executor_of(worker), std::move(function));
  work->submit(worker);
  return detail::future_of(*work);
}

}  // namespace ferry
