#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "ferry/duration.hpp"

namespace ferry::detail::shm {

/// Chooses between two ways to move payloads, by timing both. Which is faster depends on where the
/// two processes run, and that can change at any time. So the way that was faster is used, and the
/// other is tried now and then. It starts with the first way.
class TimedChoice {
 public:
  [[nodiscard]] bool takes_second() const noexcept { return takes_second_; }

  /// A payload of `size` bytes has taken that long.
  void record(bool second, Nanoseconds time, std::size_t size) noexcept {
    if (second != takes_second_) return;
    run_[timed_++] = static_cast<float>(time.count()) / static_cast<float>(size);
    if (timed_ < run_.size()) return;
    timed_ = 0;
    std::ranges::sort(run_);
    (second ? cost_of_second_ : cost_of_first_) = run_[run_.size() / 2];
    choose();
  }

 private:
  /// The runs between two trials of the slower way.
  static constexpr unsigned fewest_runs = 8;
  static constexpr unsigned most_runs = 128;

  void choose() noexcept {
    const bool second_is_faster = cost_of_second_ <= cost_of_first_;
    if (second_is_faster != takes_second_) {
      // A way that has long been faster may only have been disturbed, so it is soon tried again.
      if (wins_ >= fewest_runs) interval_ = fewest_runs;
      wins_ = 0;
      takes_second_ = second_is_faster;
    } else if (++wins_ >= interval_) {
      interval_ = std::min(4 * interval_, most_runs);
      wins_ = 0;
      takes_second_ = !second_is_faster;
    }
  }

  /// A run is a few payloads that went the same way. Its cost is their median, in ns for a byte.
  std::array<float, 5> run_{};
  std::size_t timed_ = 0;
  float cost_of_first_ = 0;
  float cost_of_second_ = 0;  ///< It starts at 0, which makes the second run a trial.
  unsigned wins_ = 0;         ///< Runs since the way last changed.
  unsigned interval_ = fewest_runs;
  bool takes_second_ = false;
};

}  // namespace ferry::detail::shm
