#pragma once

#include <chrono>

namespace ferry {

/// Any `std::chrono` duration, clamped to between zero and a century so that no deadline overflows.
class Duration {
 public:
  template <class Rep, class Period>
  constexpr Duration(std::chrono::duration<Rep, Period> span) noexcept {
    const std::chrono::duration<double> seconds = span;
    if (seconds >= longest) {
      span_ = longest;
    } else if (seconds.count() > 0) {
      span_ = std::chrono::duration_cast<std::chrono::nanoseconds>(span);
    }
  }

  [[nodiscard]] constexpr std::chrono::nanoseconds get() const noexcept { return span_; }

 private:
  static constexpr std::chrono::years longest{100};

  std::chrono::nanoseconds span_{0};
};

namespace detail {
using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Nanoseconds = std::chrono::nanoseconds;
}  // namespace detail

}  // namespace ferry
