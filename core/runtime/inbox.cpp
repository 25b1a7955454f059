#include "core/runtime/inbox.hpp"

#include <chrono>
#include <utility>

namespace ferry::detail {
namespace {

/// A posting thread stops waiting for room if the executor runs no job for this long.
constexpr std::chrono::milliseconds inbox_wait_limit{100};

/// A thread waits once in this many posts to a full inbox. So the threads that fill
/// an inbox are held back, and one that posts now and then is not.
constexpr int posts_before_waiting = 256;

/// Room is freed in batches, so that a turn with few jobs takes the lock only once.
constexpr std::size_t release_batch = 256;

constinit thread_local int posts_to_full_inboxes = 0;
constinit thread_local bool is_never_held_back = false;

}  // namespace

void Inbox::never_hold_back_this_thread() noexcept { is_never_held_back = true; }

bool Inbox::push(Job& job, bool from_owner) noexcept {
  std::unique_lock lock(mutex_);
  if (occupied_ >= usual_capacity + extra_capacity_ && !from_owner && !is_never_held_back &&
      ++posts_to_full_inboxes >= posts_before_waiting) [[unlikely]] {
    posts_to_full_inboxes = 0;
    wait_for_room(lock);
  }
  pushed_.push_back(job);
  ++pushed_count_;
  ++occupied_;
  has_mail_.store(true);
  return std::exchange(ownerless_, false);
}

void Inbox::wait_for_room(std::unique_lock<std::mutex>& lock) noexcept {
  const auto has_room = [this] { return occupied_ < usual_capacity + extra_capacity_; };
  while (true) {
    const std::uint64_t jobs_run = jobs_run_.load(std::memory_order_relaxed);
    if (room_.wait_for(lock, inbox_wait_limit, has_room)) return;
    if (jobs_run_.load(std::memory_order_relaxed) == jobs_run) break;
  }
  extra_capacity_ = occupied_;
  room_.notify_all();
}

std::size_t Inbox::collect() noexcept {
  const std::lock_guard lock(mutex_);
  collected_.append(pushed_);
  collected_count_ += std::exchange(pushed_count_, 0);
  has_mail_.store(false, std::memory_order_relaxed);
  return collected_count_;
}

void Inbox::release(std::size_t count) noexcept {
  taken_ -= count;
  released_ += count;
  if (released_ < release_batch) return;
  const std::lock_guard lock(mutex_);
  occupied_ -= std::exchange(released_, 0);
  extra_capacity_ = 0;
  if (occupied_ < usual_capacity) room_.notify_all();
}

bool Inbox::disown_if_empty(std::atomic<const void*>& owner) noexcept {
  const std::lock_guard lock(mutex_);
  if (!pushed_.empty() || has_collected()) return false;
  owner.store(nullptr, std::memory_order_relaxed);
  ownerless_ = true;
  return true;
}

}  // namespace ferry::detail
