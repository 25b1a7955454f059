#include "core/memory/large_blocks.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/memory/dependents.hpp"
#include "core/memory/shared_file.hpp"
#include "ferry/detail/ref.hpp"

namespace ferry::detail {
namespace {

#ifdef FERRY_NO_BLOCK_CACHE
constexpr std::size_t most_kept_bytes = 0;  // AddressSanitizer must see every block being freed.
#else
constexpr std::size_t most_kept_bytes = std::size_t{64} << 20;
#endif
constexpr std::size_t most_kept_blocks = 256;
constexpr std::size_t smallest_kept = std::size_t{16} << 10;
constexpr std::chrono::seconds sweep_interval{1};

/// Memory of this size has a whole huge page in it, wherever it starts.
constexpr std::size_t smallest_huge = std::size_t{4} << 20;

void release(std::span<std::byte> block) noexcept {
  drop_dependents_of(block.data());
  std::free(block.data());
}

bool is_worth_keeping(std::size_t size) noexcept {
  return size >= smallest_kept && size <= most_kept_bytes;
}

/// There are sixteen sizes from each power of two to the next, so little of a block is wasted.
std::size_t size_class_of(std::size_t size) noexcept {
  const std::size_t step = std::bit_floor(size) / 16;
  return (size + step - 1) / step * step;
}

struct KeptBlocks {
  // Never destroyed: buffers in static storage may need it.
  static KeptBlocks& instance() {
    static auto* const kept = new KeptBlocks;
    return *kept;
  }

  KeptBlocks() {
    blocks.reserve(most_kept_blocks);
    ::pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                     [] { instance().start_anew_in_child(); });
  }

  // The sweepers' threads do not exist in the child. Nor may the pages of a block that an adapter
  // has registered, so then the blocks are forgotten and not freed.
  void start_anew_in_child() noexcept {
    sweepers.clear();
    sweep_is_due = false;
    while (may_have_dependents() && !blocks.empty()) remove(blocks.size() - 1);
    mutex.unlock();
    clear_large_blocks();
  }

  std::span<std::byte> remove(std::size_t index) noexcept {
    const auto block = blocks[index];
    blocks.erase(blocks.begin() + static_cast<std::ptrdiff_t>(index));
    bytes -= block.size();
    if (index < stale) --stale;
    return block;
  }

  /// Unlocks meanwhile, because unmapping a block can take milliseconds.
  void free_oldest(std::unique_lock<std::mutex>& lock) noexcept {
    const auto block = remove(0);
    lock.unlock();
    release(block);
    lock.lock();
  }

  std::mutex mutex;
  std::vector<std::span<std::byte>> blocks;  ///< The oldest first.
  std::size_t bytes = 0;
  std::size_t stale = 0;  ///< How many of the blocks were there at the last sweep.
  std::vector<LargeBlockSweeper*> sweepers;
  bool sweep_is_due = false;  ///< Whether the first sweeper has been asked for one.
};

// The newest is the likeliest to be in the processor's cache.
std::span<std::byte> take_kept_block(std::size_t size) noexcept {
  KeptBlocks& kept = KeptBlocks::instance();
  const std::lock_guard lock(kept.mutex);
  for (std::size_t index = kept.blocks.size(); index-- > 0;) {
    if (kept.blocks[index].size() == size) return kept.remove(index);
  }
  return {};
}

}  // namespace

std::span<std::byte> take_large_block(std::size_t size) noexcept {
  if (is_worth_keeping(size)) {
    size = size_class_of(size);
    if (const auto block = take_kept_block(size); !block.empty()) return block;
  }
  void* memory = std::malloc(size);
  if (memory == nullptr && clear_large_blocks()) memory = std::malloc(size);
  if (memory == nullptr) return {};
  const std::span block(static_cast<std::byte*>(memory), size);
  prefer_huge_pages(block);
  return block;
}

void free_large_block(std::span<std::byte> block) noexcept {
  if (!is_worth_keeping(block.size())) return release(block);
  KeptBlocks& kept = KeptBlocks::instance();
  std::unique_lock lock(kept.mutex);
  while (kept.blocks.size() == most_kept_blocks || kept.bytes + block.size() > most_kept_bytes)
    kept.free_oldest(lock);
  if (kept.sweepers.empty()) {
    lock.unlock();
    return release(block);
  }
  kept.blocks.push_back(block);
  kept.bytes += block.size();
  if (std::exchange(kept.sweep_is_due, true)) return;
  LargeBlockSweeper* sweeper = kept.sweepers.front();
  const Ref<Executor> executor(sweeper->executor_);
  lock.unlock();
  // A sweeper whose executor has closed may be gone, and has emptied the cache.
  executor->post([&its_executor = *executor, sweeper] {
    if (!its_executor.closed()) sweeper->schedule();
  });
}

bool clear_large_blocks() noexcept {
  KeptBlocks& kept = KeptBlocks::instance();
  std::unique_lock lock(kept.mutex);
  const bool any = !kept.blocks.empty();
  kept.stale = kept.blocks.size();
  while (kept.stale > 0) kept.free_oldest(lock);
  return any;
}

// A peer's cross-memory read pins each page, which costs as much as copying it. Huge pages mean
// fewer pins.
void prefer_huge_pages(std::span<std::byte> memory) noexcept {
  if (memory.size() >= smallest_huge) advise_pages(memory, MADV_HUGEPAGE);
}

LargeBlockSweeper::LargeBlockSweeper(Executor& executor) : executor_(executor) {
  executor.host_wait(*this);
  KeptBlocks& kept = KeptBlocks::instance();
  const std::lock_guard lock(kept.mutex);
  kept.sweepers.push_back(this);
}

void LargeBlockSweeper::schedule() noexcept {
  executor_.start(*this, Clock::now() + sweep_interval);
}

void LargeBlockSweeper::expire() noexcept {
  KeptBlocks& kept = KeptBlocks::instance();
  std::unique_lock lock(kept.mutex);
  while (kept.stale > 0) kept.free_oldest(lock);
  kept.stale = kept.blocks.size();
  kept.sweep_is_due = kept.stale > 0;
  if (kept.sweep_is_due) schedule();
}

void LargeBlockSweeper::on_executor_close() noexcept {
  Timer::stop();
  KeptBlocks& kept = KeptBlocks::instance();
  std::unique_lock lock(kept.mutex);
  const bool was_first = kept.sweepers.front() == this;
  std::erase(kept.sweepers, this);
  if (!was_first) return;
  kept.sweep_is_due = false;
  lock.unlock();
  clear_large_blocks();
}

}  // namespace ferry::detail
