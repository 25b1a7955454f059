#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "ferry/duration.hpp"

namespace ferry::detail::shm {

/// Chooses whether to ask the sender for help with a payload, by timing both ways.
///
/// Two cores that share a cache move a payload through the ring about twice as fast as one core
/// reads it. The read is faster if the cores are far apart or the sender is busy, and either can
/// change at any time. So the way that was faster is used, and the other is tried now and then.
class HelpChooser {
 public:
  [[nodiscard]] bool wants_help() const noexcept { return wants_help_; }

  /// A payload of `size` bytes has taken that long.
  void record(bool helped, Nanoseconds time, std::size_t size) noexcept {
    if (helped != wants_help_) return;
    run_[timed_++] = static_cast<float>(time.count()) / static_cast<float>(size);
    if (timed_ < run_.size()) return;
    timed_ = 0;
    std::ranges::sort(run_);
    (helped ? cost_helped_ : cost_alone_) = run_[run_.size() / 2];
    choose();
  }

 private:
  /// The runs between two trials of the slower way.
  static constexpr unsigned fewest_runs = 8;
  static constexpr unsigned most_runs = 128;

  void choose() noexcept {
    const bool help_is_faster = cost_helped_ <= cost_alone_;
    if (help_is_faster != wants_help_) {
      // A way that has long been faster may only have been disturbed, so it is soon tried again.
      if (wins_ >= fewest_runs) interval_ = fewest_runs;
      wins_ = 0;
      wants_help_ = help_is_faster;
    } else if (++wins_ >= interval_) {
      interval_ = std::min(4 * interval_, most_runs);
      wins_ = 0;
      wants_help_ = !help_is_faster;
    }
  }

  /// A run is a few payloads that went the same way. Its cost is their median, in ns for a byte.
  std::array<float, 5> run_{};
  std::size_t timed_ = 0;
  float cost_alone_ = 0;
  float cost_helped_ = 0;  ///< It starts at 0, which makes the second run a trial.
  unsigned wins_ = 0;      ///< Runs since the way last changed.
  unsigned interval_ = fewest_runs;
  /// Not at first, so that a link with few payloads never faults in the pages of its ring.
  bool wants_help_ = false;
};

}  // namespace ferry::detail::shm
