#include "ferry/detail/operation.hpp"

#include <condition_variable>
#include <mutex>
#include <vector>

#include "core/error.hpp"
#include "core/local_loops.hpp"
#include "ferry/future.hpp"

namespace ferry::detail {
namespace {

/// Wakes a thread that waits for another thread's operation, wherever that thread sleeps.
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

void OperationBase::request_cancel(Errc reason) {
  if (done()) return;
  request([self = Ref<OperationBase>(*this), reason] { self->cancel(reason); });
}

void OperationBase::cancel(Errc reason) noexcept {
  if (done() || cancel_reason_) return;
  cancel_reason_ = reason;
  on_cancel();
}

Error OperationBase::cancel_error(std::string_view what) const {
  return cancel_reason_ == Errc::timed_out ? make_error(Errc::timed_out, "{} timed out", what)
                                           : make_error(Errc::cancelled, "{} was cancelled", what);
}

void OperationBase::set_deadline(TimePoint when) {
  struct Deadline final : Companion, Timer, Pooled {
    [[nodiscard]] TimePoint deadline() const noexcept override { return when(); }
    explicit Deadline(OperationBase& limited) noexcept : operation(limited) {}
    void expire() noexcept override { Ref<OperationBase>(operation)->cancel(Errc::timed_out); }
    OperationBase& operation;
  };
  request([self = Ref<OperationBase>(*this), when] {
    if (self->done()) return;
    for (const Companion* each = self->companions_.get(); each != nullptr;
         each = each->next.get()) {
      if (each->deadline() <= when) return;
    }
    auto deadline = std::make_unique<Deadline>(*self);
    self->executor_->start(*deadline, when);
    deadline->next = std::move(self->companions_);
    self->companions_ = std::move(deadline);
  });
}

void OperationBase::accompany(std::unique_ptr<Companion> companion) {
  request([self = Ref<OperationBase>(*this), companion = std::move(companion)]() mutable {
    if (self->done()) return;
    companion->next = std::move(self->companions_);
    self->companions_ = std::move(companion);
  });
}

void OperationBase::abandon_on_executor() noexcept {
  request([this] {
    if (done()) return dispose();
    abandoned_ = true;
    on_abandon();
  });
}

void OperationBase::dispose() noexcept {
  if (outcome_matters_) on_unobserved();
  release();
}

// Freeing an operation can run the destructors of the application's types.
void OperationBase::dispose_later() noexcept {
  executor_->defer([this] { dispose(); });
}

bool OperationBase::block() {
  if (Executor::inside_any() || executor_->inherited()) return false;
  if (executor_->is_current()) {
    drive_local_loops([this] { return done(); });
    if (done()) return true;
  }
  Sleeper sleeper(local_loops());
  executor_->post([this, &sleeper] { set_waiter(&sleeper); });
  drive_local_loops([&sleeper] { return sleeper.notified(); });
  sleeper.sleep_until_notified();
  return true;
}

void report_unobserved(Executor& executor, const Error& error, std::string_view what) noexcept {
  const Errc code = error.code();
  if (code == Errc::cancelled || code == Errc::closed || code == Errc::peer_closed) return;
  executor.warn(fmt::format("{} that nobody awaits failed: {}", what, to_string(error)));
}

}  // namespace ferry::detail
