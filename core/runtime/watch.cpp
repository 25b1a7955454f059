#include "ferry/detail/watch.hpp"

namespace ferry::detail {

/// Waits on behalf of a `Watch` for an operation of another executor. It is reference-counted,
/// because that executor may still hold it after the watch has ended.
class Watch::Bridge final : public Waiter, public Pooled {
 public:
  Bridge(Watch& watch, Executor& home) noexcept : watch_(&watch), home_(home) {}

  void retain() noexcept { references_.add(); }
  void release() noexcept {
    if (references_.drop()) delete this;
  }

  /// On the home executor.
  void disconnect() noexcept {
    watch_.exchange(nullptr)->bridge_ = nullptr;
    release();
  }

  /// On the operation's executor. If the watch has ended meanwhile, the bridge must not replace the
  /// waiter that a later watch has set.
  void attach_to(OperationBase& operation) noexcept {
    watch_ != nullptr ? operation.set_waiter(this) : release();
  }

  void notify() noexcept override {
    const Ref<Executor> home = home_;
    home->post([self = Ref<Bridge>::adopt(this)] {
      if (Watch* watch = self->watch_) {
        self->disconnect();
        watch->notify();
      }
    });
  }

  void dismiss() noexcept override { release(); }

 private:
  std::atomic<Watch*> watch_;
  Ref<Executor> home_;
  RefCount references_;
};

void Watch::watch_across(OperationBase& operation) {
  if (operation.done()) return notify();
  bridge_ = new Bridge(*this, *home_);
  bridge_->retain();
  operation.executor().post(
      [watched = Ref<OperationBase>(operation), bridge = bridge_] { bridge->attach_to(*watched); });
}

void Watch::unwatch() noexcept {
  unlink();
  if (watched_ != nullptr) std::exchange(watched_, nullptr)->set_waiter(nullptr);
  if (bridge_ != nullptr) bridge_->disconnect();
}

}  // namespace ferry::detail
