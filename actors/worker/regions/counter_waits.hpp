#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "actors/worker/regions/counter_watch.hpp"
#include "core/runtime/pending.hpp"

// Waiting for a counter in a region to reach a value.

namespace ferry::detail {

class CounterWait;
class CounterWaits;

/// Pending waits, sorted by their counter's address and then by the value that they wait for.
using CounterIndex = std::multimap<std::pair<std::uintptr_t, std::uint64_t>, CounterWait*>;

/// A call of `Region::wait_until`.
class CounterWait final : public Pending<std::uint64_t>, public Stoppable {
 public:
  CounterWait(Executor& executor, std::uint64_t* its_counter, std::uint64_t its_value) noexcept
      : Pending(executor, "the wait for a counter"), counter(its_counter), value(its_value) {}

  void end(Result<std::uint64_t> outcome) noexcept;

  std::uint64_t* const counter;
  const std::uint64_t value;
  std::unique_ptr<CounterWatch> watcher;  ///< Only for a counter in GPU memory.

 private:
  friend CounterWaits;

  [[nodiscard]] std::string waits_for() const override {
    return "a counter to reach " + std::to_string(value);
  }
  void on_cancel() noexcept override { end(cancel_error("the wait for a counter")); }
  void on_abandon() noexcept override { on_cancel(); }
  void on_executor_close() noexcept override { end(worker_stopped_error()); }

  CounterWaits* owner_ = nullptr;
  CounterIndex::iterator entry_;
};

/// The waits on the counters of one region in host memory. Calls are for the worker's thread unless
/// they say otherwise.
///
/// A write by this process reports its range, so only the counters in that range are read. A peer
/// that writes the mapped memory directly reports no range, so after the first such write all
/// counters are polled, a few in each turn.
class CounterWaits final : Poller {
 public:
  /// `owner_sleeps` is the flag in the region's control block.
  CounterWaits(Loop& loop, std::atomic<std::uint32_t>& owner_sleeps) noexcept
      : loop_(loop), owner_sleeps_(owner_sleeps) {}

  void add(CounterWait& wait);
  void fail_all(const Error& reason) noexcept;

  void on_written(Part range) noexcept;
  void on_written_directly() noexcept;

  /// Any thread. Records that the caller has written `range`. If this returns true, the caller must
  /// arrange for `check_noted` to run on the worker's thread.
  [[nodiscard]] bool note_written(Part range) noexcept;
  void check_noted() noexcept;

 private:
  friend CounterWait;
  using Position = CounterIndex::iterator;

  void remove(CounterWait& wait) noexcept;
  [[nodiscard]] Position first_from(std::uintptr_t address) noexcept;
  [[nodiscard]] Position next_counter(Position position) noexcept;
  Position end_reached(Position position) noexcept;
  void check_next_counters() noexcept;
  void start_polling() noexcept;
  std::size_t poll() noexcept override;
  bool park() noexcept override;

  Loop& loop_;
  std::atomic<std::uint32_t>& owner_sleeps_;
  CounterIndex waits_;
  std::uintptr_t poll_from_ = 0;
  bool has_direct_writers_ = false;

  std::atomic<bool> has_waits_{false};
  std::mutex noted_mutex_;
  Part noted_;  ///< One range that spans all writes noted and not yet checked.
};

}  // namespace ferry::detail
