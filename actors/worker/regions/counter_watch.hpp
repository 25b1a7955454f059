#pragma once

#include <algorithm>

#include "transports/cuda/staged_copy.hpp"

namespace ferry::detail {

/// Waits for a counter in GPU memory to reach `goal`. A kernel that adds to a counter notifies
/// nobody, so this polls, at growing intervals. `on_end` may destroy the watch.
class CounterWatch final : Timer {
 public:
  using OnEnd = Function<void(const Result<std::uint64_t>&)>;

  CounterWatch(gpu::Copier& copier, Slice counter, std::uint64_t goal, OnEnd on_end)
      : copier_(copier), counter_(std::move(counter)), goal_(goal), on_end_(std::move(on_end)) {
    expire();
  }

 private:
  static constexpr std::chrono::microseconds longest_pause{1000};

  void expire() noexcept override {
    look_.emplace(copier_, Slice({}, std::as_writable_bytes(std::span(&seen_, 1))), counter_,
                  gpu::Events(), [this](const Result<void>& outcome) { on_seen(outcome); });
  }

  void on_seen(const Result<void>& outcome) {
    if (!outcome || seen_ >= goal_)
      return std::exchange(on_end_, {})(outcome ? Result<std::uint64_t>(seen_) : outcome.error());
    pause_ = std::min<Nanoseconds>(pause_ + pause_ / 4, longest_pause);
    copier_.loop.start(*this, Clock::now() + pause_);
  }

  gpu::Copier& copier_;
  Slice counter_;
  std::uint64_t goal_;
  OnEnd on_end_;
  std::uint64_t seen_ = 0;
  Nanoseconds pause_ = std::chrono::microseconds(2);
  std::optional<gpu::AsyncCopy> look_;
};

}  // namespace ferry::detail
