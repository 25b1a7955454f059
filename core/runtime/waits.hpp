#pragma once

#include <cstdint>

#include "core/runtime/loop.hpp"
#include "ferry/future.hpp"

// Futures that wait for a time or for a descriptor. They fail with `closed` when the loop stops.

namespace ferry::detail {

/// Any thread.
Future<void> sleep_until(Loop& loop, TimePoint when);

/// On the loop's thread. Done when `fd` has one of epoll's `events`, or an error. The future must
/// be dropped before the descriptor is closed, and nothing else may watch it meanwhile.
Future<void> descriptor_ready(Loop& loop, int fd, std::uint32_t events);

/// A timer that calls a function. That function must not run user code.
class Alarm final : public Timer {
 public:
  explicit Alarm(Function<void()> on_expiry) noexcept : on_expiry_(std::move(on_expiry)) {}

 private:
  void expire() noexcept override { on_expiry_(); }
  Function<void()> on_expiry_;
};

}  // namespace ferry::detail
