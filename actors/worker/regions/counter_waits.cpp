#include "actors/worker/regions/counter_waits.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

constexpr std::size_t counters_per_poll = 64;

std::uintptr_t numeric_address(const void* place) noexcept {
  return reinterpret_cast<std::uintptr_t>(place);
}

std::uint64_t current_count(const CounterWait& wait) noexcept {
  return std::atomic_ref(*wait.counter).load();
}

}  // namespace

void CounterWait::end(Result<std::uint64_t> outcome) noexcept {
  if (owner_ != nullptr) std::exchange(owner_, nullptr)->remove(*this);
  List<Stoppable>::remove(*this);
  watcher.reset();
  finish(std::move(outcome));
}

// No wake-up is lost: the waiter publishes its wait and then reads the counter, while a writer
// writes the counter and then reads `has_waits_` or `owner_sleeps_`. At least one of them sees the
// other's write.
void CounterWaits::add(CounterWait& wait) {
  has_waits_.store(true);
  wait.owner_ = this;
  wait.entry_ = waits_.emplace(std::pair(numeric_address(wait.counter), wait.value), &wait);
  // While this side polls, a direct writer need not send a wake-up. But parking again reads every
  // counter, so a parked region with many waits stays parked.
  if (has_direct_writers_ && (waits_.size() <= counters_per_poll || owner_sleeps_.load() == 0))
    start_polling();
  if (const std::uint64_t count = current_count(wait); count >= wait.value) wait.end(count);
}

void CounterWaits::remove(CounterWait& wait) noexcept {
  waits_.erase(wait.entry_);
  if (waits_.empty()) has_waits_.store(false, std::memory_order_relaxed);
}

void CounterWaits::fail_all(const Error& reason) noexcept {
  while (!waits_.empty()) waits_.begin()->second->end(reason);
  Poller::unlink();
}

CounterWaits::Position CounterWaits::first_from(std::uintptr_t address) noexcept {
  return waits_.lower_bound(CounterIndex::key_type(address, 0));
}

CounterWaits::Position CounterWaits::next_counter(Position position) noexcept {
  const std::uintptr_t address = position->first.first;
  ++position;
  const bool same = position != waits_.end() && position->first.first == address;
  return same ? first_from(address + 1) : position;
}

// Ends the waits on one counter whose value has been reached. `position` is that counter's first
// wait. Returns the first wait of the next counter.
CounterWaits::Position CounterWaits::end_reached(Position position) noexcept {
  const std::uintptr_t address = position->first.first;
  const std::uint64_t count = current_count(*position->second);
  while (position != waits_.end() && position->first.first == address) {
    if (position->first.second > count) return next_counter(position);
    (position++)->second->end(count);
  }
  return position;
}

void CounterWaits::on_written(Part range) noexcept {
  if (waits_.empty()) return;
  const std::uintptr_t start = numeric_address(range.data());
  auto position = first_from(start - start % sizeof(std::uint64_t));
  while (position != waits_.end() && position->first.first < start + range.size())
    position = end_reached(position);
}

void CounterWaits::on_written_directly() noexcept {
  has_direct_writers_ = true;
  check_next_counters();
  if (!waits_.empty()) start_polling();
}

bool CounterWaits::note_written(Part range) noexcept {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!has_waits_.load(std::memory_order_relaxed) || range.empty()) return false;
  const std::lock_guard lock(noted_mutex_);
  const Part earlier = std::exchange(noted_, range);
  if (earlier.empty()) return true;
  noted_ = {std::min(earlier.data(), range.data()),
            std::max(earlier.data() + earlier.size(), range.data() + range.size())};
  return false;
}

void CounterWaits::check_noted() noexcept {
  std::unique_lock lock(noted_mutex_);
  const Part range = std::exchange(noted_, {});
  lock.unlock();
  on_written(range);
}

void CounterWaits::start_polling() noexcept {
  if (Poller::linked() || loop_.closed()) return;
  owner_sleeps_.store(0, std::memory_order_relaxed);
  loop_.activate(*this);
}

void CounterWaits::check_next_counters() noexcept {
  auto position = first_from(poll_from_);
  for (std::size_t read = 0; read < counters_per_poll && position != waits_.end(); ++read)
    position = end_reached(position);
  poll_from_ = position != waits_.end() ? position->first.first : 0;
}

std::size_t CounterWaits::poll() noexcept {
  const std::size_t before = waits_.size();
  check_next_counters();
  if (waits_.empty()) Poller::unlink();
  return before - waits_.size();
}

// Sets `owner_sleeps_` and then reads the counters, while a direct writer does the reverse, each
// with a fence in between. So a write is either seen here or followed by a wake-up.
bool CounterWaits::park() noexcept {
  if (waits_.empty()) return true;
  owner_sleeps_.store(1);
  for (auto position = waits_.begin(); position != waits_.end();
       position = next_counter(position)) {
    if (current_count(*position->second) < position->first.second) continue;
    poll_from_ = position->first.first;
    return false;
  }
  return true;
}

}  // namespace ferry::detail
