#pragma once

#include <set>

#include "actors/memory/counter_watch.hpp"
#include "actors/worker_state.hpp"
#include "ferry/region.hpp"

namespace ferry::detail {

/// A region. Its handle, its grants and the accesses that use it as their local side share it, so
/// it is destroyed when nothing can touch the memory; that happens on the worker's ready queue.
/// Calls are for the worker's thread unless they say otherwise.
class RegionState final : public Exposure,
                          Poller,
                          public std::enable_shared_from_this<RegionState> {
 public:
  class Wait;

  // Any thread.
  static Result<std::shared_ptr<RegionState>> allocate(WorkerState& worker, std::size_t size);
  static std::shared_ptr<RegionState> adopt(WorkerState& worker, Buffer buffer);

  /// Call it after this process has written the memory.
  void note_local_write();
  [[nodiscard]] const Slice& slice() const noexcept { return Access::state(buffer_); }
  [[nodiscard]] Device device() const noexcept { return buffer_.device(); }

  Result<RegionKey> grant(Rights rights, std::size_t offset, std::size_t size);
  void revoke(const Nonce& secret, Pending<void>& done);
  void wait(Wait& wait);

  /// The handle has gone. `done`, if any, gets the memory in the end.
  void close(Pending<Buffer>* done);

  void on_written() noexcept override;

  const std::shared_ptr<WorkerState> worker;

 private:
  RegionState(WorkerState& its_worker, Buffer buffer, RegionBoard* board, Fd file,
              const FileId& id);
  ~RegionState();

  static std::shared_ptr<RegionState> share(RegionState* state);
  void withdraw(const Nonce& secret);
  std::size_t end_reached() noexcept;
  std::size_t poll() noexcept override;
  bool park() noexcept override;

  Buffer buffer_;
  Fd file_;
  std::atomic<std::uint32_t> unshared_sleeps_{0};
  std::atomic<std::uint32_t>& owner_sleeps_;
  std::set<Nonce> secrets_;
  List<Wait, Pending<std::uint64_t>> waits_;
  List<Wait, Pending<std::uint64_t>> gpu_waits_;
  List<Pending<Buffer>> closers_;
};

/// A `wait_until`.
class RegionState::Wait final : public Pending<std::uint64_t>, public Resident {
 public:
  Wait(Executor& executor, std::uint64_t* its_counter, std::uint64_t its_value) noexcept
      : Pending(executor, "the wait for a counter"), counter(its_counter), value(its_value) {}

  void end(Result<std::uint64_t> outcome) noexcept {
    List<Resident>::remove(*this);
    watcher.reset();
    finish(std::move(outcome));
  }

  std::uint64_t* const counter;
  const std::uint64_t value;
  std::unique_ptr<CounterWatch> watcher;  ///< For GPU memory.

 private:
  void on_cancel() noexcept override { end(cancel_error("the wait for a counter")); }
  void on_abandon() noexcept override { on_cancel(); }
  void evict() noexcept override { end(worker_stopped_error()); }
};

}  // namespace ferry::detail
