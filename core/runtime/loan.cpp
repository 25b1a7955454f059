#include "core/runtime/loan.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace ferry::detail {
namespace {

/// A loan ends after this long without a use, or at most twice that.
constexpr std::chrono::microseconds loan_period{100};

/// A loan with fewer uses has cost more than it gained.
constexpr std::uint64_t uses_worth_a_loan = 16;
constexpr std::uint32_t most_waits = 1024;

}  // namespace

bool Loan::count_wait(const void* thread) noexcept {
  if (std::exchange(waiter_, thread) != thread) waits_ = 0;
  if (++waits_ < waits_needed_) return false;
  waits_ = 0;
  return true;
}

void Loan::grant() noexcept {
  uses_.store(0, std::memory_order_relaxed);
  ending_.store(false);
  available_to_.store(waiter_);
}

// `has_mail` is read after `grant` has cleared `ending_`, and a thread that posts does the reverse.
// So one of the two sees the other.
void Loan::await_end(const std::atomic<bool>& has_mail) noexcept {
  std::unique_lock lock(mutex_);
  const auto is_over = [&] { return ending_.load() || has_mail.load(); };
  for (std::uint64_t seen = 0; !changed_.wait_for(lock, loan_period, is_over);) {
    const std::uint64_t uses = uses_.load(std::memory_order_relaxed);
    if (std::exchange(seen, uses) == uses && available_to_.load() != nullptr) break;
  }
  ending_.store(true);
  changed_.wait(lock, [this] { return available_to_.exchange(nullptr) != nullptr; });
  waits_needed_ = uses_.load(std::memory_order_relaxed) >= uses_worth_a_loan
                      ? fewest_waits
                      : std::min(2 * waits_needed_, most_waits);
}

void Loan::notify() noexcept {
  const std::lock_guard lock(mutex_);
  changed_.notify_one();
}

}  // namespace ferry::detail
