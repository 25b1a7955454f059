#pragma once

#include <algorithm>
#include <chrono>

#include "tools/ferry/perf_tests.hpp"

namespace ferry::tools {

/// Keeps the total, and the first few million laps.
class Stopwatch {
  using Clock = std::chrono::steady_clock;

 public:
  explicit Stopwatch(std::uint64_t laps) {
    // Written now, so that no page fault is timed.
    timing_.samples.resize(std::min<std::uint64_t>(laps, 1 << 22));
    timing_.samples.clear();
  }

  void start() { start_ = last_ = Clock::now(); }

  void lap(std::uint64_t messages) {
    const auto now = Clock::now();
    const std::chrono::duration<float, std::micro> span = now - std::exchange(last_, now);
    if (timing_.samples.size() < timing_.samples.capacity()) {
      timing_.samples.push_back(span.count() / static_cast<float>(messages));
    }
  }

  Timing finish() {
    timing_.seconds = std::chrono::duration<double>(last_ - start_).count();
    return std::move(timing_);
  }

 private:
  Timing timing_;
  Clock::time_point start_;
  Clock::time_point last_;
};

/// The window, less if its messages would need more than `memory` of their own.
inline std::size_t window_within(const Plan& plan, std::uint64_t memory) {
  return std::min(plan.window, std::max<std::uint64_t>(memory / (plan.size + 1), 2));
}

/// Sends `count` messages with a window of them unfinished. `arrival()` is the future of the last
/// one having arrived.
template <class Source, class Arrival>
Task<Result<void>> stream(const Plan& plan, Source& source, Arrival& arrival, std::uint64_t first,
                          std::uint64_t count, Stopwatch& stopwatch) {
  std::vector<decltype(source.send(0))> window(plan.verify != 0 ? window_within(plan, 1 << 30)
                                                                : plan.window);
  const std::uint64_t lap_length = std::max<std::uint64_t>(window.size(), count / 10'000);
  std::uint64_t in_lap = 0;
  std::size_t slot = 0;
  Result<void> outcome;
  stopwatch.start();
  for (std::uint64_t index = first; index < first + count; ++index) {
    if (in_lap++ == lap_length) stopwatch.lap(std::exchange(in_lap, 1) - 1);
    if (window[slot].valid()) {
      if (auto sent = co_await window[slot]; !sent) {
        outcome = sent.error();
        break;
      }
    }
    window[slot] = source.send(index);
    if (++slot == window.size()) slot = 0;
  }
  // All are awaited, also after a failure: each that was dropped would be logged.
  for (auto& sending : window) {
    if (!sending.valid()) continue;
    if (auto sent = co_await sending; !sent) outcome = sent.error();
  }
  FERRY_CO_TRY(outcome);
  FERRY_CO_TRY(co_await arrival());
  stopwatch.lap(std::max<std::uint64_t>(in_lap, 1));
  co_return {};
}

/// The warm-up and then the timed stream.
template <class Source, class Arrival>
Task<Result<Timing>> flood(const Plan& plan, Source source, Arrival arrival) {
  Stopwatch unused(0);
  Stopwatch stopwatch(20'001);
  FERRY_CO_TRY(co_await stream(plan, source, arrival, 0, plan.warmup, unused));
  FERRY_CO_TRY(co_await stream(plan, source, arrival, plan.warmup, plan.iters, stopwatch));
  co_return stopwatch.finish();
}

}  // namespace ferry::tools
