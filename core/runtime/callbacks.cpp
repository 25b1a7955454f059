#include "core/runtime/callbacks.hpp"

#include "ferry/detail/operation.hpp"

namespace ferry::detail {
namespace {

/// Owns itself from `add` until it has run for the last time.
class Subscription final : public Job, public Stoppable, public Pooled {
 public:
  static Callback add(Loop& loop, Function<bool()> callback, bool repeats) {
    auto* registration = new Subscription(loop, std::move(callback), repeats);
    auto handle = Access::make<Callback>(registration->registered_);
    loop.submit([registration, &loop] {
      loop.host_task(*registration);
      loop.in_next_turn(*registration, true);
    });
    return handle;
  }

 private:
  Subscription(Loop& loop, Function<bool()> callback, bool repeats)
      : loop_(loop), callback_(std::move(callback)), repeats_(repeats) {}

  void run() noexcept override {
    if (repeats_ ? registered_->load() : registered_->exchange(false)) {
      const auto worked = guarded("a callback", [this] { return callback_(); });
      if (!worked) loop_.warn(worked.error().message());
      if (!worked || *worked) loop_.count_work();
      if (worked && repeats_) return loop_.in_next_turn(*this, *worked);
    }
    on_executor_close();
  }

  void on_executor_close() noexcept override {
    registered_->store(false);
    delete this;
  }

  Loop& loop_;
  Function<bool()> callback_;
  bool repeats_;
  std::shared_ptr<std::atomic<bool>> registered_ = std::make_shared<std::atomic<bool>>(true);
};

}  // namespace

Callback call_once(Loop& loop, Function<void()> callback) {
  auto counted = [callback = std::move(callback)] {
    callback();
    return true;
  };
  return Subscription::add(loop, std::move(counted), false);
}

Callback call_each_turn(Loop& loop, Function<bool()> callback) {
  return Subscription::add(loop, std::move(callback), true);
}

}  // namespace ferry::detail
