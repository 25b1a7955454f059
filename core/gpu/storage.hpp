#pragma once

#include <mutex>
#include <vector>

#include "core/gpu/driver.hpp"
#include "ferry/buffer.hpp"

// The storage behind buffers in device, pinned and managed memory, and the CUDA events that Ferry
// has to wait for before it uses them.

namespace ferry::detail::gpu {

/// A shared reference that keeps memory allocated, or mapped.
using Keep = std::shared_ptr<void>;

/// A `Keep` whose last copy has `release` run, and then destroyed, on the reclaimer's thread.
Keep keep_until(Function<void()> release);

/// Something that has let a peer map a block, and holds its `Keep` until the peer unmaps it.
class Exporter {
 public:
  /// Any thread. The block with this serial number has been destroyed, so the peer should unmap it.
  virtual void on_block_released(std::uint64_t block) = 0;

 protected:
  ~Exporter() = default;
};

/// Memory that CUDA knows, with one owner: a storage, or the pool.
class Block : Immovable {
 public:
  Block(const Place& its_place, Keep its_keep);
  ~Block();

  /// Any thread. Tells `exporter` when this block is destroyed.
  void add_exporter(const std::shared_ptr<Exporter>& exporter);

  const std::uint64_t serial;
  const Place place;
  const Keep keep;
  /// How much of its allocation it is, if it is the application's. Otherwise as much as can be.
  std::size_t size = SIZE_MAX;
  /// The whole allocation, if it is the pool's.
  std::span<std::byte> pooled;
  bool is_padded = false;        ///< The pool has given a small buffer a whole page.
  bool shares_its_page = false;  ///< Exporting it would give a peer other buffers too.

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Exporter>> exporters_;
};

/// Events in the application's streams that must pass before Ferry uses some memory.
using Events = std::vector<std::shared_ptr<Event>>;

/// Drops the events that have passed. True if none is left.
Result<bool> have_passed(Events& events);

/// The storage of every buffer that is not `host` memory. Dropping it runs no user code, never
/// blocks and works on any thread, and so do its calls.
class GpuStorage final : public Storage, public Pooled {
 public:
  /// `origin` holds the owner that the application gave to `adopt_cuda`. The block keeps it alive.
  static Slice make(std::unique_ptr<Block> block, std::span<std::byte> bytes,
                    Storage* origin = nullptr);
  static GpuStorage& of(const Slice& memory) noexcept {
    return static_cast<GpuStorage&>(*memory.storage);
  }

  [[nodiscard]] Block& block() const noexcept { return *block_; }
  /// Records an event in `stream`, which must pass before Ferry uses or frees `range`.
  void add_event(std::span<const std::byte> range, CudaStream stream);
  /// Appends the events that overlap `range` and have not passed. One that could not be recorded is
  /// appended once, to report that.
  void collect_events(std::span<const std::byte> range, Events& events);
  /// Says that work in any stream may use it, so it is reused only after all the context's work.
  void lose_track_of_work() noexcept { has_unknown_work_ = true; }

  Storage* origin() noexcept override;
  [[nodiscard]] Backing backing() const noexcept override { return {block_.get(), block_->pooled}; }

 private:
  GpuStorage(std::unique_ptr<Block> block, Storage* origin) noexcept
      : Storage(block->place.kind), block_(std::move(block)), origin_(origin) {}
  ~GpuStorage() override;

  std::unique_ptr<Block> block_;
  Storage* origin_;
  std::atomic<bool> has_unknown_work_{false};
  std::mutex mutex_;
  std::vector<std::pair<std::span<const std::byte>, std::shared_ptr<Event>>> events_;
};

inline const Place& place_of(const Slice& memory) noexcept {
  return GpuStorage::of(memory).block().place;
}

/// The pending events of both slices. An operation takes them once, so it does not wait for events
/// that are added later.
Events events_of(const Slice& first, const Slice& second = {});

inline bool overlap(std::span<const std::byte> first, std::span<const std::byte> second) noexcept {
  return std::less()(first.data(), std::to_address(second.end())) &&
         std::less()(second.data(), std::to_address(first.end()));
}

/// Whether the application sees it as GPU memory. Pinned memory counts as the host's.
inline bool is_on_gpu(const Slice& memory) noexcept {
  return memory.kind() == MemoryKind::device || memory.kind() == MemoryKind::managed;
}

/// How to copy between these two. At least one must be on a GPU.
Result<Route> route_for(const Slice& to, const Slice& from, std::size_t lane = 0);

/// Waits for the events of both slices, and copies. They have the same size, and may be any kind of
/// memory. It blocks.
Result<void> copy_and_wait(const Slice& to, const Slice& from);

/// Queues a copy of the application's GPU memory in its stream. On success only, `release` runs
/// once that is over.
Result<Buffer> copy_in_stream(std::span<std::byte> bytes, CudaStream stream,
                              Function<void()> release);

}  // namespace ferry::detail::gpu
