#pragma once

#include <chrono>
#include <ctime>

namespace ferry::detail {

/// Like `steady_clock`, but it goes on while the machine is suspended, as a lease does.
struct BootClock {
  using Time = std::chrono::time_point<BootClock, std::chrono::nanoseconds>;

  static Time now() noexcept {
    timespec time{};
    ::clock_gettime(CLOCK_BOOTTIME, &time);
    return Time(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
  }
};

}  // namespace ferry::detail
