#include "core/gpu/pool.hpp"

#include <atomic>
#include <bit>
#include <list>
#include <map>

#include "core/diagnostics/error.hpp"
#include "core/gpu/holds.hpp"
#include "core/gpu/reclaimer.hpp"
#include "core/memory/buffer.hpp"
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

/// The driver packs small allocations into pages of this size, and an IPC handle shares a whole
/// page.
constexpr std::size_t page_size = std::size_t{2} << 20;

/// How many buffers of less than half a page get a page each. Further ones are never exported.
constexpr int most_padded = 128;
std::atomic<int> padded_buffers{0};

constexpr std::size_t reserved_pieces = 12;

class BlockPool {
 public:
  // Never destroyed: buffers in static storage may come back to it.
  static BlockPool& instance() {
    static auto* const pool = new BlockPool;
    return *pool;
  }

  std::unique_ptr<Block> take(const Place& place, std::size_t size, std::size_t largest) {
    const std::lock_guard lock(mutex_);
    const auto found = by_class_.lower_bound(key_of(place, size));
    if (found == by_class_.end() || found->first > key_of(place, largest)) return nullptr;
    const auto newest = found->second.back();
    found->second.pop_back();
    if (found->second.empty()) by_class_.erase(found);
    return remove(newest);
  }

  void put(std::unique_ptr<Block> block) {
    std::unique_lock lock(mutex_);
    if (block->pooled.size() > limit_) return lock.unlock();
    held_ += block->pooled.size();
    if (block->place.kind == MemoryKind::pinned) pinned_ += block->pooled.size();
    auto& same = by_class_[key_of(block->place, block->pooled.size())];
    same.push_back(by_age_.insert(by_age_.end(), std::move(block)));
    shrink_to(limit_, lock);
  }

  /// How many pieces to add to have `wanted`, within the limit.
  std::size_t pieces_lacking(const Place& place, std::size_t wanted) {
    const std::lock_guard lock(mutex_);
    const auto found = by_class_.find(key_of(place, piece_size));
    const std::size_t present = found != by_class_.end() ? found->second.size() : 0;
    return limit_ / pinned_share < wanted * piece_size ? 0 : wanted - std::min(wanted, present);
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
  using Key = std::tuple<MemoryKind, int, bool, std::size_t>;

  /// Other memory does not push pinned memory out of this part of the pool, as staging needs it.
  static constexpr std::size_t pinned_share = 16;

  static Key key_of(const Place& place, std::size_t size) {
    return {place.kind, place.device, place.is_contextless, size};
  }

  std::unique_ptr<Block> remove(Blocks::iterator position) {
    auto block = std::move(*position);
    by_age_.erase(position);
    held_ -= block->pooled.size();
    if (block->place.kind == MemoryKind::pinned) pinned_ -= block->pooled.size();
    return block;
  }

  // Destroying a block calls its exporters, so the evicted ones are destroyed after unlocking.
  void shrink_to(std::size_t most, std::unique_lock<std::mutex>& lock) {
    Blocks evicted;
    for (auto next = by_age_.begin(); held_ > most && next != by_age_.end();) {
      const auto oldest = next++;
      const Block& block = **oldest;
      if (block.place.kind == MemoryKind::pinned && pinned_ <= most / pinned_share) continue;
      const auto same = by_class_.find(key_of(block.place, block.pooled.size()));
      same->second.pop_front();
      if (same->second.empty()) by_class_.erase(same);
      evicted.push_back(remove(oldest));
    }
    lock.unlock();
  }

  std::mutex mutex_;
  Blocks by_age_;
  std::map<Key, std::list<Blocks::iterator>> by_class_;
  std::size_t held_ = 0;
  std::size_t pinned_ = 0;  ///< Of that.
  std::size_t limit_ = std::size_t{1} << 30;
};

Result<std::unique_ptr<Block>> new_block(const Place& place, std::size_t size) {
  FERRY_TRY(std::byte * start, driver().allocate(place, size));
  auto block =
      std::make_unique<Block>(place, keep_until([place, start] { driver().free(place, start); }));
  block->pooled = {start, size};
  return block;
}

// While a stream is held, only a stream-ordered allocation is sure not to wait for it.
Result<std::unique_ptr<Block>> new_block_beside_holds(Place place, std::size_t size) {
  if (place.kind != MemoryKind::device) {
    FERRY_TRY(const auto permit, Permit::request_to("allocate pinned or managed memory"));
    return new_block(place, size);
  }
  const auto permit = Permit::request();
  place.is_contextless = !permit;
  if (auto block = BlockPool::instance().take(place, size, size)) return block;
  return new_block(place, size);
}

Result<std::unique_ptr<Block>> find_block(Place place, std::size_t size) {
  if (auto block = BlockPool::instance().take(place, size, size)) return block;
  FERRY_TRY(place.context, driver().primary_context(place.device));
  auto block = new_block_beside_holds(place, size);
  if (block || block.error().code() != Errc::out_of_memory) return block;
  if (auto larger = BlockPool::instance().take(place, size, largest_allocation)) return larger;
  BlockPool::instance().clear();
  if (!Executor::inside_any()) await_reclaimer(std::chrono::seconds(1));
  return new_block_beside_holds(place, size);
}

}  // namespace

Result<Slice> allocate(std::size_t size, int device, MemoryKind kind) {
  FERRY_TRY(load_driver());
  const Place place{kind, device, nullptr};
  if (size == 0) return GpuStorage::make(std::make_unique<Block>(place, nullptr), {});
  if (size > largest_allocation)
    return make_error(Errc::out_of_memory, "cannot allocate {} bytes", size);
  const bool is_small = kind == MemoryKind::device && size < page_size / 2;
  const bool is_padded = is_small && padded_buffers < most_padded;
  const std::size_t unit = kind == MemoryKind::device && (is_padded || !is_small) ? page_size : 1;
  FERRY_TRY(auto block, find_block(place, (class_of(size) + unit - 1) / unit * unit));
  block->shares_its_page = kind == MemoryKind::device && block->pooled.size() % page_size != 0;
  block->is_padded = is_padded;
  if (is_padded) ++padded_buffers;
  const auto bytes = block->pooled.first(size);
  return GpuStorage::make(std::move(block), bytes);
}

void return_to_pool(std::unique_ptr<Block> block) {
  if (std::exchange(block->is_padded, false)) --padded_buffers;
  BlockPool::instance().put(std::move(block));
}

Result<Slice> allocate_piece(std::size_t size, int device) {
  auto pinned = allocate(size, device, MemoryKind::pinned);
  if (pinned || pinned.error().code() != Errc::refused) return pinned;
  FERRY_TRY(Buffer pageable, allocate_for_overwrite(size));
  return std::move(Access::state(pageable));
}

void reserve_pieces(int device) {
  const auto context = driver().primary_context(device);
  if (!context) return;
  const Place place{MemoryKind::pinned, device, *context};
  for (auto left = BlockPool::instance().pieces_lacking(place, reserved_pieces); left > 0; --left) {
    if (auto block = new_block(place, piece_size)) return_to_pool(std::move(*block));
  }
}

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
