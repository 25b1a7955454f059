#include "core/gpu/pool.hpp"

#include <bit>
#include <list>
#include <map>

#include "core/diagnostics/error.hpp"
#include "core/gpu/reclaimer.hpp"
#include "ferry/detail/executor.hpp"

namespace ferry {
namespace detail::gpu {
namespace {

constexpr std::size_t largest_allocation = std::size_t{1} << 46;

/// Rounds a size up by at most an eighth, or to 512 bytes, so that similar sizes can reuse blocks.
std::size_t class_of(std::size_t size) noexcept {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(size) / 8, 512);
  return (size + step - 1) / step * step;
}

class BlockPool {
 public:
  // Never destroyed: buffers in static storage may come back to it.
  static BlockPool& instance() {
    static auto* const pool = new BlockPool;
    return *pool;
  }

  std::unique_ptr<Block> take(const Place& place, std::size_t size, std::size_t largest) {
    const std::lock_guard lock(mutex_);
    const auto found = by_class_.lower_bound({place.kind, place.device, size});
    if (found == by_class_.end() || found->first > Key{place.kind, place.device, largest})
      return nullptr;
    const auto newest = found->second.back();
    found->second.pop_back();
    if (found->second.empty()) by_class_.erase(found);
    return remove(newest);
  }

  void put(std::unique_ptr<Block> block) {
    std::unique_lock lock(mutex_);
    if (block->pooled.size() > limit_) return lock.unlock();
    held_ += block->pooled.size();
    auto& same = by_class_[key_of(*block)];
    same.push_back(by_age_.insert(by_age_.end(), std::move(block)));
    shrink_to(limit_, lock);
  }

  void set_limit(std::size_t bytes) {
    std::unique_lock lock(mutex_);
    shrink_to(limit_ = bytes, lock);
  }

  void clear() {
    std::unique_lock lock(mutex_);
    shrink_to(0, lock);
  }

 private:
  using Blocks = std::list<std::unique_ptr<Block>>;
  using Key = std::tuple<MemoryKind, int, std::size_t>;

  static Key key_of(const Block& block) {
    return {block.place.kind, block.place.device, block.pooled.size()};
  }

  std::unique_ptr<Block> remove(Blocks::iterator position) {
    auto block = std::move(*position);
    by_age_.erase(position);
    held_ -= block->pooled.size();
    return block;
  }

  // Destroying a block calls its exporters, so the evicted ones are destroyed after unlocking.
  void shrink_to(std::size_t most, std::unique_lock<std::mutex>& lock) {
    Blocks evicted;
    while (held_ > most) {
      const auto same = by_class_.find(key_of(*by_age_.front()));
      same->second.pop_front();
      if (same->second.empty()) by_class_.erase(same);
      evicted.push_back(remove(by_age_.begin()));
    }
    lock.unlock();
  }

  std::mutex mutex_;
  Blocks by_age_;
  std::map<Key, std::list<Blocks::iterator>> by_class_;
  std::size_t held_ = 0;
  std::size_t limit_ = std::size_t{1} << 30;
};

Result<std::unique_ptr<Block>> new_block(const Place& place, std::size_t size) {
  auto memory = driver().allocate(place, size);
  if (!memory && memory.error().code() == Errc::out_of_memory) {
    if (auto larger = BlockPool::instance().take(place, size, largest_allocation)) return larger;
    BlockPool::instance().clear();
    if (!Executor::inside_any()) await_reclaimer(std::chrono::seconds(1));
    memory = driver().allocate(place, size);
  }
  if (!memory) return memory.error();
  auto block = std::make_unique<Block>(
      place, keep_until([place, start = *memory] { driver().free(place, start); }));
  block->pooled = {*memory, size};
  return block;
}

}  // namespace

Result<Slice> allocate(std::size_t size, int device, MemoryKind kind) {
  FERRY_TRY(Driver * loaded, load_driver());
  Place place{kind, device, nullptr};
  if (size == 0) return GpuStorage::make(std::make_unique<Block>(place, nullptr), {});
  if (size > largest_allocation)
    return make_error(Errc::out_of_memory, "cannot allocate {} bytes", size);
  auto block = BlockPool::instance().take(place, class_of(size), class_of(size));
  if (!block) {
    FERRY_TRY(place.context, loaded->primary_context(device));
    FERRY_TRY(block, new_block(place, class_of(size)));
  }
  const auto bytes = block->pooled.first(size);
  return GpuStorage::make(std::move(block), bytes);
}

void return_to_pool(std::unique_ptr<Block> block) { BlockPool::instance().put(std::move(block)); }

}  // namespace detail::gpu

Result<Buffer> Buffer::allocate(std::size_t size, Device device, MemoryKind kind) {
  if (kind > MemoryKind::managed || (kind <= MemoryKind::device && kind != device.kind()))
    return detail::make_error(Errc::invalid_argument, "{} has no memory of that kind",
                              device.name());
  if (kind == MemoryKind::host) return allocate(size);
  FERRY_TRY(detail::Slice memory, detail::gpu::allocate(size, device.index(), kind));
  return Buffer(std::move(memory));
}

void set_gpu_pool_limit(std::size_t bytes) { detail::gpu::BlockPool::instance().set_limit(bytes); }

}  // namespace ferry
