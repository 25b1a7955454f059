#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "ferry/detail/list.hpp"

namespace ferry::detail {

/// Lets one other thread, the borrower, use an idle loop while the loop's own thread sleeps. A
/// thread that waits for one message after another then needs no context switch for each.
///
/// Nobody polls the loop between the borrower's calls. So its own thread wakes at short intervals,
/// and ends the loan if the borrower has not polled meanwhile.
class Loan : Immovable {
 public:
  // For the loop's own thread.

  /// Counts a wait by another thread. True if that thread should get the loan. The more loans
  /// have ended early, the more waits that takes.
  [[nodiscard]] bool count_wait(const void* thread) noexcept;

  /// Gives the loan to that thread.
  void grant() noexcept;

  /// Sleeps until the loan has ended, and the borrower has left the loop.
  void await_end(const std::atomic<bool>& has_mail) noexcept;

  // For other threads.

  /// True if `thread` holds the loan. It then has the loop to itself until `leave`.
  [[nodiscard]] bool enter(const void* thread) noexcept {
    return available_to_.load(std::memory_order_relaxed) == thread && !is_ending() &&
           available_to_.compare_exchange_strong(thread, nullptr);
  }
  void leave(const void* thread) noexcept {
    available_to_.store(thread);
    if (ending_.load()) notify();
  }

  /// Between `enter` and `leave`: the borrower has polled the loop for one wait.
  void count_use() noexcept {
    uses_.store(uses_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  [[nodiscard]] bool is_ending() const noexcept { return ending_.load(std::memory_order_relaxed); }

  /// Any thread. Wakes the loop's own thread, if there is a loan.
  void end() noexcept {
    if (!ending_.load() && !ending_.exchange(true)) notify();
  }

 private:
  static constexpr std::uint32_t fewest_waits = 4;

  void notify() noexcept;

  const void* waiter_ = nullptr;
  std::uint32_t waits_ = 0;
  std::uint32_t waits_needed_ = fewest_waits;

  std::atomic<const void*> available_to_{nullptr};  ///< The borrower, while it is outside the loop.
  std::atomic<std::uint64_t> uses_{0};
  std::atomic<bool> ending_{true};  ///< Also while there is no loan.
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace ferry::detail
