#pragma once

#include <cstddef>
#include <cstdint>

#include "ferry/detail/storage.hpp"

namespace ferry::detail {

/// Storage whose bytes follow it directly, so that both take one block from the cache.
class alignas(std::max_align_t) SmallStorage final : public Storage {
 public:
  /// `size` is at most `largest_small`.
  [[gnu::always_inline]] static Slice make(std::size_t size) {
    const std::size_t block_size = sizeof(SmallStorage) + size;
    auto* storage = ::new (block_cache.allocate(block_size)) SmallStorage(block_size);
    return {Ref<Storage>::adopt(storage), {reinterpret_cast<std::byte*>(storage + 1), size}};
  }

 private:
  explicit SmallStorage(std::size_t block_size) noexcept
      : block_size_(static_cast<std::uint16_t>(block_size)) {}

  void destroy() noexcept override {
    const std::size_t block_size = block_size_;
    this->~SmallStorage();
    block_cache.deallocate(this, block_size);
  }

  static_assert(BlockCache::largest_block <= 0xffff);
  std::uint16_t block_size_;
};

inline constexpr std::size_t largest_small = BlockCache::largest_block - sizeof(SmallStorage);

}  // namespace ferry::detail
