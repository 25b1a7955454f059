#include "ferry/detail/operation.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "core/diagnostics/error.hpp"
#include "core/runtime/bounded_recursion.hpp"
#include "core/runtime/local_loops.hpp"
#include "ferry/future.hpp"

namespace ferry::detail {
namespace {

/// Wakes a thread that waits for another thread's operation. That thread sleeps either in its local
/// loops or on the condition variable.
class Sleeper final : public Waiter {
 public:
  explicit Sleeper(std::vector<Ref<Loop>> loops) : loops_(std::move(loops)) {}

  void notify() noexcept override {
    const std::lock_guard lock(mutex_);
    notified_ = true;
    for (const auto& loop : loops_) loop->interrupt();
    changed_.notify_one();
  }

  [[nodiscard]] bool notified() const noexcept { return notified_; }

  void sleep_until_notified() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return notified(); });
  }

 private:
  std::vector<Ref<Loop>> loops_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> notified_{false};
};

}  // namespace

template <class F>
void OperationBase::request(F call) {
  if (executor_->is_current() && !in_transit_) return call();
  const Ref<Executor> executor = executor_;
  executor->post(std::move(call));
}

class OperationBase::Timeout final : public Extension, public Timer, public Pooled {
 public:
  explicit Timeout(OperationBase& operation) noexcept : operation_(operation) {}
  [[nodiscard]] bool is_timeout() const noexcept override { return true; }

  void start(TimePoint when, Nanoseconds limit) {
    const auto length = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
    length_ms_ = static_cast<std::uint32_t>(std::clamp<std::int64_t>(length, 1, UINT32_MAX));
    operation_.executor().start(*this, when);
  }

 private:
  void expire() noexcept override {
    Ref<OperationBase>(operation_)->cancel(Errc::timed_out, length_ms_);
  }

  OperationBase& operation_;
  std::uint32_t length_ms_ = 0;
};

/// Samples the progress of an operation that has outlived its timeout.
class OperationBase::StallTimer final : public Extension, Timer, public Pooled {
 public:
  StallTimer(OperationBase& operation, Nanoseconds timeout)
      : operation_(operation), period_(std::max(timeout, shortest_period)) {
    operation.executor().start(*this, Clock::now() + (period_ - timeout));
  }

 private:
  /// A healthy transfer pauses for less than this, so a short timeout does not end it.
  static constexpr Nanoseconds shortest_period = std::chrono::milliseconds(100);

  void expire() noexcept override {
    operation_.executor().start(*this, Clock::now() + period_);
    const std::uint64_t progress = operation_.progress();
    if (std::exchange(seen_, progress) == progress) Ref<OperationBase>(operation_)->on_stalled();
  }

  OperationBase& operation_;
  Nanoseconds period_;
  std::uint64_t seen_ = 0;
};

void OperationBase::request_cancel(Errc reason) {
  if (done()) return;
  request([self = Ref<OperationBase>(*this), reason] { self->cancel(reason, 0); });
}

void OperationBase::forward_cancel(OperationBase& source) {
  forwards_cancel_ = true;
  if (source.done()) return;
  source.request([source = Ref<OperationBase>(source), timeout_ms = expired_timeout_ms_,
                  reason = cancel_reason_.value_or(Errc::cancelled)] {
    recurse_bounded([source, reason, timeout_ms] { source->cancel(reason, timeout_ms); });
  });
}

void OperationBase::cancel(Errc reason, std::uint32_t timeout_ms) noexcept {
  if (done() || is_vetoed_) return;
  const bool first_request = !cancel_reason_;
  const bool first_timeout = timeout_ms != 0 && expired_timeout_ms_ == 0;
  if (first_request) cancel_reason_ = reason;
  if (first_timeout) expired_timeout_ms_ = timeout_ms;
  if (first_request || (first_timeout && forwards_cancel_)) on_cancel();
  if (first_timeout && !done() && !forwards_cancel_)
    link_extension(std::make_unique<StallTimer>(*this, std::chrono::milliseconds(timeout_ms)));
}

Error OperationBase::cancel_error(std::string_view what) const {
  return cancel_reason_ == Errc::timed_out ? make_error(Errc::timed_out, "{} timed out", what)
                                           : make_error(Errc::cancelled, "{} was cancelled", what);
}

void OperationBase::set_timeout(Nanoseconds limit) {
  const Executor::Borrowed borrowed(*executor_);
  request([self = Ref<OperationBase>(*this), when = Clock::now() + limit, limit] {
    if (self->done()) return;
    Extension* found = self->extensions_.get();
    while (found != nullptr && !found->is_timeout()) found = found->next.get();
    if (auto* timeout = static_cast<Timeout*>(found)) {
      if (when < timeout->when()) timeout->start(when, limit);
      return;
    }
    auto timeout = std::make_unique<Timeout>(*self);
    timeout->start(when, limit);
    self->link_extension(std::move(timeout));
  });
}

void OperationBase::add_extension(std::unique_ptr<Extension> extension) {
  request([self = Ref<OperationBase>(*this), extension = std::move(extension)]() mutable {
    if (!self->done()) self->link_extension(std::move(extension));
  });
}

void OperationBase::set_name(std::string_view name) {
  struct Name final : Extension {
    [[nodiscard]] std::string_view name() const noexcept override { return text; }
    std::string text;
  };
  auto extension = std::make_unique<Name>();
  extension->text = name;
  add_extension(std::move(extension));
}

std::string_view OperationBase::name() const noexcept {
  for (const Extension* each = extensions_.get(); each != nullptr; each = each->next.get()) {
    if (!each->name().empty()) return each->name();
  }
  return {};
}

void OperationBase::link_extension(std::unique_ptr<Extension> extension) noexcept {
  extension->next = std::move(extensions_);
  extensions_ = std::move(extension);
}

bool OperationBase::end_extensions() noexcept {
  std::optional<Error> cause;
  ReplaceOutcome replace = nullptr;
  for (auto each = std::move(extensions_); each; each = std::move(each->next)) {
    if (const ReplaceOutcome found = each->vetoes(cause)) replace = found;
  }
  if (replace == nullptr || !cause) return true;
  is_vetoed_ = true;
  // A received message goes back to the mailbox, which may be up the stack now.
  executor_->defer([self = Ref<OperationBase>(*this), replace, error = *cause] {
    const bool has_succeeded = replace(*self, nullptr);
    if (has_succeeded && self->outcome_matters_) self->on_unobserved();
    replace(*self, &error);
    self->mark_done(self->outcome_matters_ && !has_succeeded);
  });
  return false;
}

void OperationBase::abandon_on_executor() noexcept {
  on_drop();
  request([this] {
    if (done()) return dispose();
    abandoned_ = true;
    if (!is_vetoed_) on_abandon();
  });
}

void OperationBase::dispose() noexcept {
  if (outcome_matters_) on_unobserved();
  release();
}

// Deferred to the ready queue, because freeing an operation can run the application's destructors.
void OperationBase::dispose_later() noexcept {
  executor_->defer([this] { dispose(); });
}

bool OperationBase::block() {
  if (Executor::inside_any() || executor_->inherited()) return false;
  if (executor_->is_current()) {
    drive_local_loops([this] { return done(); });
    if (done()) return true;
  }
  // Only a loan ends the sleep early, and this thread can then use that.
  while (!done() && !executor_->drive_borrowed(*this)) {
    std::vector<Ref<Loop>> loops = local_loops();
    const void* borrower = loops.empty() ? Executor::this_thread() : nullptr;
    Sleeper sleeper(std::move(loops));
    executor_->post([this, &sleeper, borrower] {
      if (borrower != nullptr) executor_->on_blocked(*this, borrower);
      set_waiter(&sleeper);
    });
    drive_local_loops([&sleeper] { return sleeper.notified(); });
    sleeper.sleep_until_notified();
  }
  return true;
}

void report_unobserved(Executor& executor, const Error& error, std::string_view what) noexcept {
  const Errc code = error.code();
  if (code == Errc::cancelled || code == Errc::closed || code == Errc::peer_closed) return;
  executor.warn(fmt::format("{} that nobody awaits failed: {}", what, to_string(error)));
}

}  // namespace ferry::detail
