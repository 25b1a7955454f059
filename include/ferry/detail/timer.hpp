#pragma once

#include <cstddef>
#include <vector>

#include "ferry/detail/list.hpp"
#include "ferry/duration.hpp"

// Timers, and the queue in which an executor keeps them.

namespace ferry::detail {

class TimerQueue;

/// Expires once per start, on its executor's thread. Destroying it stops it.
class Timer : Immovable {
 public:
  virtual ~Timer() { stop(); }

  void stop() noexcept;
  [[nodiscard]] bool running() const noexcept { return queue_ != nullptr; }
  [[nodiscard]] TimePoint when() const noexcept { return when_; }

 private:
  friend TimerQueue;
  virtual void expire() noexcept = 0;

  TimerQueue* queue_ = nullptr;
  std::size_t position_ = 0;
  TimePoint when_;
};

/// A binary heap whose timers know their position, so that stopping one allocates nothing.
class TimerQueue : Immovable {
 public:
  /// Restarts `timer` if it is running.
  void start(Timer& timer, TimePoint when);

  [[nodiscard]] TimePoint earliest() const noexcept {
    return heap_.empty() ? TimePoint::max() : heap_.front()->when_;
  }

  /// Returns the number of timers that expired.
  std::size_t expire(TimePoint now) noexcept;

 private:
  friend Timer;
  void remove(Timer& timer) noexcept;
  void place(Timer& timer, std::size_t position) noexcept;

  std::vector<Timer*> heap_;
};

}  // namespace ferry::detail
