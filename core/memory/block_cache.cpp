#include <utility>

#include "ferry/detail/list.hpp"
#include "ferry/detail/pool.hpp"

namespace ferry::detail {
namespace {

#ifdef FERRY_NO_BLOCK_CACHE
constexpr std::size_t cached_bytes = 0;  // AddressSanitizer must see every block being freed.
#else
constexpr std::size_t cached_bytes = std::size_t{4} << 20;
#endif

}  // namespace

constinit BlockCache::Lists BlockCache::no_blocks{};
constinit FERRY_DETAIL_THREAD_LOCAL BlockCache block_cache;

[[gnu::noinline]] void BlockCache::deallocate_without_room(void* block, std::size_t size) noexcept {
  size <= largest_block&& make_room() ? deallocate(block, size) : ::operator delete(block);
}

// A full cache is emptied, instead of refusing the block, because it may be full of sizes that are
// no longer in use.
bool BlockCache::make_room() noexcept {
  struct ClearAtThreadEnd : Immovable {
    ~ClearAtThreadEnd() {
      block_cache.clear();
      delete std::exchange(block_cache.free_, &no_blocks);
      block_cache.thread_ended_ = true;
    }
  };
  if (cached_bytes == 0 || thread_ended_) return false;
  thread_local const ClearAtThreadEnd cleanup;
  if (free_ == &no_blocks) free_ = new Lists{};
  clear();
  room_ = cached_bytes / granule;
  return true;
}

void BlockCache::clear() noexcept {
  for (FreeBlock*& block : *free_) {
    while (block != nullptr) ::operator delete(std::exchange(block, block->next));
  }
  room_ = 0;
}

}  // namespace ferry::detail
