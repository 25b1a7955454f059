#pragma once

#include <thread>

#include "core/runtime/loop.hpp"
#include "core/runtime/pending.hpp"
#include "core/runtime/waits.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {

/// A loop on a thread of its own, without a context and so without CAF.
class RunningLoop {
 public:
  explicit RunningLoop(IdleMode mode = IdleMode::blocking)
      : loop_(ok(detail::Loop::create(detail::Log(LogLevel::off), mode, 50us))),
        thread_([this] { loop_->run(); }) {}
  RunningLoop(const RunningLoop&) = delete;
  RunningLoop& operator=(const RunningLoop&) = delete;
  ~RunningLoop() { stop(); }

  void stop() {
    if (!thread_.joinable()) return;
    loop_->post([this] { loop_->stop(); });
    thread_.join();
  }

  detail::Loop& operator*() const noexcept { return *loop_; }
  [[nodiscard]] std::thread::id thread() const noexcept { return thread_.get_id(); }

  Future<void> sleep(detail::Nanoseconds span) const {
    return detail::sleep_until(*loop_, detail::Clock::now() + span);
  }
  Future<void> never() const { return sleep(24h); }

  template <class F>
  auto call(F function) const {
    return detail::call_on(*loop_, std::move(function));
  }

  template <class... Args>
  auto spawn(Args... args) const {
    return detail::spawn(*loop_, std::move(args)...);
  }

 private:
  detail::Ref<detail::Loop> loop_;
  std::thread thread_;
};

}  // namespace ferry::testing
