#pragma once

#include <mutex>
#include <vector>

#include "core/gpu/driver.hpp"
#include "ferry/buffer.hpp"

namespace ferry::detail::gpu {

/// Keeps memory allocated, or mapped.
using Keep = std::shared_ptr<void>;

/// When the last copy has gone, `release` runs and is destroyed on the reclaimer's thread.
Keep keep_until(Function<void()> release);

/// Whoever has let a peer map a block, and so has a copy of its `Keep`.
class Exporter {
 public:
  /// Any thread. The block's owner has let go of it.
  virtual void on_block_released(std::uint64_t block) = 0;

 protected:
  ~Exporter() = default;
};

/// Memory that CUDA knows, with one owner: a storage, or the pool.
class Block : Immovable {
 public:
  Block(const Place& its_place, Keep its_keep);
  ~Block();

  /// Any thread.
  void add_exporter(const std::shared_ptr<Exporter>& exporter);

  const std::uint64_t serial;
  const Place place;
  const Keep keep;
  /// The whole allocation, if it is the pool's.
  std::span<std::byte> pooled;

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Exporter>> exporters_;
};

/// Work in the application's streams that comes before Ferry's use of some memory.
using Events = std::vector<std::shared_ptr<Event>>;

/// Drops the events that have passed. True if none is left.
Result<bool> have_passed(Events& events);

/// The storage of every buffer that is not `host` memory. Dropping it runs no user code, never
/// blocks and works on any thread, and so do its calls.
class GpuStorage final : public Storage, public Pooled {
 public:
  /// `origin` is the application's owner, which the block keeps.
  static Slice make(std::unique_ptr<Block> block, std::span<std::byte> bytes,
                    Storage* origin = nullptr);
  static GpuStorage& of(const Slice& memory) noexcept {
    return static_cast<GpuStorage&>(*memory.storage);
  }

  [[nodiscard]] Block& block() const noexcept { return *block_; }
  void add_event(std::span<const std::byte> range, CudaStream stream);
  /// Appends those for any of `range` that have not passed. One that has failed is given out once.
  void collect_events(std::span<const std::byte> range, Events& events);

  Storage* origin() noexcept override;

 private:
  GpuStorage(std::unique_ptr<Block> block, Storage* origin) noexcept
      : Storage(block->place.kind), block_(std::move(block)), origin_(origin) {}
  ~GpuStorage() override;

  std::unique_ptr<Block> block_;
  Storage* origin_;
  std::mutex mutex_;
  std::vector<std::pair<std::span<const std::byte>, std::shared_ptr<Event>>> events_;
};

inline const Place& place_of(const Slice& memory) noexcept {
  return GpuStorage::of(memory).block().place;
}

/// The events that both have now. An operation waits for these once, and for no later one.
Events events_of(const Slice& first, const Slice& second = {});

inline bool overlap(std::span<const std::byte> first, std::span<const std::byte> second) noexcept {
  return std::less()(first.data(), std::to_address(second.end())) &&
         std::less()(second.data(), std::to_address(first.end()));
}

/// Whether the application sees it as a GPU's.
inline bool is_on_gpu(const Slice& memory) noexcept {
  return memory.kind() == MemoryKind::device || memory.kind() == MemoryKind::managed;
}

/// The stream of Ferry's that copies between these two, and its context. One at least is CUDA's.
Result<std::pair<ContextHandle, CudaStream>> stream_for(const Slice& to, const Slice& from);

/// Between any two kinds of memory of one size, after their events. It blocks.
Result<void> copy_and_wait(const Slice& to, const Slice& from);

}  // namespace ferry::detail::gpu
