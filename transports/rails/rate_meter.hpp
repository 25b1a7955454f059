#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>

#include "ferry/duration.hpp"

namespace ferry::detail::rails {

/// Measures a rail from the confirmations of its stripes, and says how much to keep under way.
class RateMeter {
 public:
  static constexpr std::size_t smallest_stripe = std::size_t{64} << 10;
  static constexpr std::size_t largest_stripe = std::size_t{512} << 10;

  void on_confirmed(std::size_t size, TimePoint sent_at, TimePoint now) noexcept {
    // Only the time in which it had something to carry counts.
    busy_ += seconds(now - std::max(sent_at, last_confirmed_));
    bytes_ += static_cast<double>(size);
    last_confirmed_ = now;
    least_delay_ = std::min(least_delay_, seconds(now - sent_at));
    if (const double memory = std::max(shortest_memory, 4 * least_delay_); busy_ > memory) {
      bytes_ *= memory / 2 / busy_;
      busy_ = memory / 2;
    }
  }

  /// Bytes per second. 0 until something has been confirmed.
  [[nodiscard]] double rate() const noexcept { return busy_ > 0 ? bytes_ / busy_ : 0; }
  /// The shortest time to a confirmation, in seconds.
  [[nodiscard]] double delay() const noexcept { return rate() > 0 ? least_delay_ : 0; }
  [[nodiscard]] TimePoint last_confirmed() const noexcept { return last_confirmed_; }

  /// About 2 ms of the rail's time, so that all rails finish a payload together.
  [[nodiscard]] std::size_t stripe_size() const noexcept {
    return std::bit_floor(bounded(rate() * 0.002, smallest_stripe, largest_stripe));
  }

  /// Twice what the path holds, which lets the rate grow, and enough for a pause of either worker.
  /// Small messages on the connection's own link wait behind no more than this.
  [[nodiscard]] std::size_t window() const noexcept {
    return bounded(rate() * (2 * delay() + 0.008), 4 * smallest_stripe, std::size_t{64} << 20);
  }

 private:
  static constexpr double shortest_memory = 0.2;

  static double seconds(Nanoseconds time) noexcept {
    return std::chrono::duration<double>(time).count();
  }
  static std::size_t bounded(double bytes, std::size_t least, std::size_t most) noexcept {
    return static_cast<std::size_t>(
        std::clamp(bytes, static_cast<double>(least), static_cast<double>(most)));
  }

  double bytes_ = 0;
  double busy_ = 0;
  double least_delay_ = 1e9;
  TimePoint last_confirmed_;
};

}  // namespace ferry::detail::rails
