#pragma once

#include "actors/worker/regions/counter_waits.hpp"
#include "actors/worker/regions/key_ranges.hpp"
#include "actors/worker/regions/key_users.hpp"
#include "actors/worker/regions/region_pages.hpp"
#include "actors/worker/state.hpp"
#include "ferry/region.hpp"

namespace ferry::detail {

/// The state of a `Region`. It is shared by the handle, the issued keys, and the accesses that use
/// the region as their local memory. So it is destroyed only when nothing can touch the memory, and
/// always from the worker's ready queue. Calls are for the worker's thread unless they say
/// otherwise.
class RegionState final : public ServedRegion, public std::enable_shared_from_this<RegionState> {
 public:
  // Any thread.
  static Result<std::shared_ptr<RegionState>> allocate(WorkerState& worker, std::size_t size);
  static std::shared_ptr<RegionState> adopt(WorkerState& worker, Buffer buffer);

  /// Call it after this process has written `range`.
  void note_local_write(Part range);
  [[nodiscard]] const Slice& slice() const noexcept { return Access::state(buffer_); }
  [[nodiscard]] Slice with_storage() const noexcept override { return slice(); }
  [[nodiscard]] Device device() const noexcept { return buffer_.device(); }

  Result<RegionKey> grant(Rights rights, KeyRanges ranges);
  void revoke(const Nonce& secret, Revocation& done);
  void wait(CounterWait& wait);

  /// Revokes all keys and fails all waits, because the handle is gone. `done`, if not null, is
  /// given the memory when this state is destroyed.
  void close(Pending<Buffer>* done);

  void on_written(Part range) noexcept override { waits_.on_written(range); }
  void on_written_directly() noexcept override { waits_.on_written_directly(); }
  void on_peer_lost(const Nonce& key, std::shared_ptr<PeerPresence> peer) override {
    users_.on_peer_lost(key, std::move(peer));
  }
  void on_key_released(const Nonce& key) noexcept override { users_.on_key_released(key); }

  const std::shared_ptr<WorkerState> worker;

 private:
  RegionState(WorkerState& its_worker, Buffer buffer, RegionPages* pages, Fd file,
              const FileId& id);
  ~RegionState();

  static std::shared_ptr<RegionState> share(RegionState* state);
  void withdraw(const Nonce& secret);

  Buffer buffer_;
  RegionPages* pages_;  ///< The storage of `buffer_`, or null if that is the application's.
  Fd file_;
  std::atomic<std::uint32_t> unshared_sleeps_{0};
  KeyUsers users_;
  CounterWaits waits_;
  List<CounterWait, Pending<std::uint64_t>> gpu_waits_;
  List<Pending<Buffer>> closers_;
};

}  // namespace ferry::detail
