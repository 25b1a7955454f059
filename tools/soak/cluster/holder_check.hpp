#pragma once

#include <fmt/format.h>

#include <chrono>

#include "tools/soak/cluster/books.hpp"

namespace ferry::soak {

/// Checks that this process never holds the singleton beside a newer holder. A process that was not
/// running cannot know that its lease has ended, which is what fencing numbers are for. So one that
/// has just been frozen or starved gets a moment to find out. Call it on the cluster's worker.
class HolderCheck {
 public:
  static constexpr std::chrono::milliseconds tick_interval{10};

  HolderCheck(ClusterBooks& books, std::uint32_t life, std::chrono::milliseconds lease)
      : books_(books), life_(life), lease_(lease) {}

  void on_start(std::uint64_t fencing_number) {
    books_.count(ClusterWork::singletons);
    std::uint64_t highest = books_.highest_fencing_number;
    while (highest < fencing_number &&
           !books_.highest_fencing_number.compare_exchange_weak(highest, fencing_number)) {
    }
    if (held_ != 0) report(fmt::format("{} started while it ran {}", fencing_number, held_));
    if (highest == fencing_number || (highest > fencing_number && has_run_steadily()))
      report(fmt::format("{} started after {}", fencing_number, highest));
    held_ = fencing_number;
    ticks_superseded_ = 0;
  }

  void on_exit() noexcept { held_ = 0; }

  void tick() {
    const std::uint64_t highest = books_.highest_fencing_number;
    const bool steady = has_run_steadily();
    last_tick_ = Clock::now();
    if (held_ == 0 || held_ == highest) return;
    ++ticks_superseded_;
    if (ticks_superseded_ == (steady ? 1 : most_ticks_superseded))
      report(fmt::format("{} still ran after {} had started", held_, highest));
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr auto shortest_stall = 5 * tick_interval;
  static constexpr int most_ticks_superseded = 10;

  bool has_run_steadily() {
    const auto now = Clock::now();
    if (now - last_tick_ >= shortest_stall) last_stall_ = now;
    return now - last_stall_ > lease_;
  }

  void report(const std::string& details) {
    books_.report(ClusterFault::two_holders, life_, details);
  }

  ClusterBooks& books_;
  std::uint32_t life_;
  std::chrono::milliseconds lease_;
  std::uint64_t held_ = 0;
  int ticks_superseded_ = 0;
  Clock::time_point last_tick_;
  Clock::time_point last_stall_;
};

}  // namespace ferry::soak
