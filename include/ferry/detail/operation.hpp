#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "ferry/detail/executor.hpp"
#include "ferry/detail/future_errors.hpp"
#include "ferry/detail/ref.hpp"
#include "ferry/result.hpp"

// Operations: the state behind each future, with its result, its waiter, cancelling and timeouts.

namespace ferry::detail {

/// Is told once that an operation is done. That can happen in the middle of matching a message, so
/// `notify` must only schedule or wake something, and never run user code.
class Waiter {
 public:
  virtual void notify() noexcept = 0;

  /// Called in place of `notify` when another waiter takes over.
  virtual void dismiss() noexcept {}

 protected:
  ~Waiter() = default;
};

/// Returns whether an operation has succeeded. If so, and the error is not null, that becomes its
/// outcome.
using ReplaceOutcome = bool (*)(OperationBase&, const Error*);

/// The state behind a future. Until it is done, only its executor's thread touches it, and the
/// future's owner submits requests there. Afterwards it belongs to the owner alone. So completing
/// one on its own thread takes no lock and no locked instruction.
class OperationBase : public Pooled {
 public:
  /// Something that lives until the operation is done, such as its deadline.
  struct Extension : Immovable {
    virtual ~Extension() = default;
    [[nodiscard]] virtual bool is_timeout() const noexcept { return false; }
    [[nodiscard]] virtual std::string_view name() const noexcept { return {}; }
    /// Called as the operation ends. If it must not succeed, this sets `cause` and returns how to
    /// replace its outcome. Otherwise it returns null.
    [[nodiscard]] virtual ReplaceOutcome vetoes(std::optional<Error>& /*cause*/) noexcept {
      return nullptr;
    }
    std::unique_ptr<Extension> next;
  };

  explicit OperationBase(Executor& executor) noexcept : executor_(executor) {}
  OperationBase(const OperationBase&) = delete;
  OperationBase& operator=(const OperationBase&) = delete;

  [[nodiscard]] bool done() const noexcept { return done_.load(std::memory_order_acquire); }
  [[nodiscard]] Executor& executor() const noexcept { return *executor_; }

  void retain() noexcept { references_.add(); }
  void release() noexcept {
    if (references_.drop()) delete this;
  }

  /// Any thread, before the future is handed out. Runs `begin` on the executor's thread, ahead of
  /// any later request such as a cancel.
  template <class F>
  void start(F begin) {
    if (executor_->can_call()) return begin();
    in_transit_ = true;
    executor_->post([this, begin = std::move(begin)]() mutable {
      in_transit_ = false;
      begin();
    });
  }

  // For the future's owner, on any thread.

  /// `reason` is `cancelled` or `timed_out`.
  void request_cancel(Errc reason);
  /// If several timeouts are set, the earliest applies.
  void set_timeout(Nanoseconds limit);
  /// Destroying `extension` must run no user code.
  void add_extension(std::unique_ptr<Extension> extension);

  void set_name(std::string_view name);

  /// Gives up the owner's reference without taking the result.
  void abandon() noexcept {
    if (done() && !outcome_matters_) {
      release();
    } else {
      abandon_on_executor();
    }
  }

  /// Returns when the operation is done, driving this thread's local workers meanwhile. Returns
  /// false at once if it cannot block: the caller is code that an executor is running, or the
  /// operation was inherited through `fork`.
  [[nodiscard]] bool block();

  /// For a task on the executor that is about to suspend until the operation is done. It may poll
  /// for a moment instead, and returns whether that has ended the operation.
  virtual bool try_finish() noexcept { return false; }

  /// On the executor's thread, while it is pending. The name that it was given, if any; and what it
  /// waits for, such as "a message for tag 7 from 10.0.0.2:4000".
  [[nodiscard]] std::string_view name() const noexcept;
  [[nodiscard]] virtual std::string waits_for() const { return "an operation"; }

  /// These are for a task that is destroyed while it awaits this operation, on that task's thread.
  /// Work on another thread may still be using the task's variables. If so, the operation keeps
  /// `frames` until that work has ended, and asks it to stop.
  [[nodiscard]] virtual bool runs_elsewhere() const noexcept { return false; }
  virtual void keep_while_running(const std::shared_ptr<void>& /*frames*/) noexcept {}

  /// On the executor's thread. Notifies `waiter` at once if the operation is done.
  void set_waiter(Waiter* waiter) noexcept {
    if (waiter_ != nullptr) std::exchange(waiter_, nullptr)->dismiss();
    if (!done()) {
      waiter_ = waiter;
    } else if (waiter != nullptr) {
      waiter->notify();
    }
  }

  /// On the executor's thread. Removes the waiter, if any, without telling it.
  Waiter* take_waiter() noexcept { return std::exchange(waiter_, nullptr); }

 protected:
  virtual ~OperationBase() = default;

  /// A request to cancel, which the operation may ignore.
  virtual void on_cancel() noexcept {}

  /// For the `on_cancel` of an operation that only waits for `source`. Passes the request on,
  /// together with the length of the timeout if one caused it. After this, `on_cancel` is called a
  /// second time if a timeout expires after a plain cancel.
  void forward_cancel(OperationBase& source);

  /// A number that is 0 until the transfer starts to move, and changes whenever it makes progress.
  [[nodiscard]] virtual std::uint64_t progress() const noexcept { return 0; }

  /// A timeout has expired without ending the operation, and `progress` has not changed for a whole
  /// period: the timeout's length, but at least 100 ms. The first period starts with the timeout.
  /// It is called again after each further such period, until the operation is done.
  virtual void on_stalled() noexcept {}

  /// The future is being dropped, while the operation is pending or its outcome matters. Unlike the
  /// other hooks it runs at once on the owner's thread, so it may touch only what a lock guards.
  virtual void on_drop() noexcept {}

  /// The future was dropped while the operation was pending.
  virtual void on_abandon() noexcept {}

  /// Called when the future is dropped with the result still in it, if `mark_done` said that the
  /// outcome matters. `complete` says so for every failure.
  virtual void on_unobserved() noexcept {}

  /// Why cancelling was first requested, if it was.
  [[nodiscard]] std::optional<Errc> cancel_reason() const noexcept { return cancel_reason_; }

  /// The `cancelled` or `timed_out` error for an operation that a request to cancel has ended.
  [[nodiscard]] Error cancel_error(std::string_view what) const;

  /// Publishes the result. Another thread may free the operation from then on, so take it out of
  /// every list first.
  void mark_done(bool outcome_matters) noexcept {
    outcome_matters_ = outcome_matters;
    if (extensions_ && !end_extensions()) return;
    Waiter* waiter = std::exchange(waiter_, nullptr);
    if (abandoned_) [[unlikely]] {
      dispose_later();
    }
    done_.store(true, std::memory_order_release);
    if (waiter != nullptr) waiter->notify();
  }

 private:
  class Timeout;
  class StallTimer;

  template <class F>
  void request(F call);
  void cancel(Errc reason, std::uint32_t timeout_ms) noexcept;
  void link_extension(std::unique_ptr<Extension> extension) noexcept;
  /// False if one has vetoed the outcome. The operation then ends from the ready queue.
  bool end_extensions() noexcept;
  void abandon_on_executor() noexcept;
  void dispose() noexcept;
  void dispose_later() noexcept;

  Ref<Executor> executor_;
  Waiter* waiter_ = nullptr;
  std::unique_ptr<Extension> extensions_;
  RefCount references_;
  std::atomic<bool> done_{false};
  bool in_transit_ = false;
  bool abandoned_ = false;
  bool outcome_matters_ = false;
  bool forwards_cancel_ = false;
  bool is_vetoed_ = false;
  std::optional<Errc> cancel_reason_;
  /// The length of the timeout that expired, rounded up; 0 until one has.
  std::uint32_t expired_timeout_ms_ = 0;
};

template <class T, class E = Error>
class Operation : public OperationBase {
 public:
  using Outcome = Result<T, E>;
  using OperationBase::OperationBase;

  /// On the executor's thread, once. The arguments construct the result.
  template <class... Args>
  void complete(Args&&... args) noexcept {
    mark_done(!store(std::forward<Args>(args)...).ok());
  }

  /// Valid once the operation is done.
  Outcome& outcome() noexcept {
    if (!outcome_) [[unlikely]] {
      produce();
    }
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    return *outcome_;
  }

 protected:
  /// For an operation that was marked done with no result stored. It must `store` one now, on the
  /// thread that takes the result, where user code may run.
  virtual void produce() noexcept {}

  template <class... Args>
  Outcome& store(Args&&... args) noexcept {
    return outcome_.emplace(std::forward<Args>(args)...);
  }

 private:
  std::optional<Outcome> outcome_;
};

/// Calls `function`, turning what it returns or throws into a `Result`.
template <class F>
auto guarded(std::string_view thrower, F function) noexcept -> AsResult<decltype(function())> {
  using Outcome = AsResult<decltype(function())>;
  try {
    if constexpr (std::is_void_v<decltype(function())>) {
      function();
      return {};
    } else {
      return function();
    }
  } catch (...) {
    return typename Outcome::ErrorType(current_exception_error(thrower));
  }
}

}  // namespace ferry::detail
