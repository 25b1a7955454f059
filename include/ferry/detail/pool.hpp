#pragma once

#include <array>
#include <cstddef>
#include <new>

// A per-thread cache of small allocations.

// With the default TLS model, each access from a shared library costs a function call. nvcc lacks
// the attribute.
#ifdef __CUDACC__
#define FERRY_DETAIL_THREAD_LOCAL thread_local
#else
#define FERRY_DETAIL_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) thread_local
#endif

namespace ferry::detail {

/// A thread's cache of freed small blocks, which keeps the message path off the heap. A block may
/// be freed on any thread: it joins that thread's cache.
class BlockCache {
 public:
  static constexpr std::size_t granule = 64;
  static constexpr std::size_t largest_block = (std::size_t{16} << 10) + granule;

  [[gnu::always_inline]] void* allocate(std::size_t size) {
    if (size > largest_block) [[unlikely]] {
      return ::operator new(size);
    }
    const std::size_t granules = granules_for(size);
    FreeBlock* block = (*free_)[granules];
    if (block == nullptr) [[unlikely]] {
      return ::operator new(granules * granule);
    }
    (*free_)[granules] = block->next;
    room_ += granules;
    return block;
  }

  void deallocate(void* block, std::size_t size) noexcept {
    const std::size_t granules = granules_for(size);
    if (size > largest_block || room_ < granules) [[unlikely]] {
      return deallocate_without_room(block, size);
    }
    room_ -= granules;
    (*free_)[granules] = ::new (block) FreeBlock{(*free_)[granules]};
  }

 private:
  struct FreeBlock {
    FreeBlock* next;
  };

  static constexpr std::size_t granules_for(std::size_t size) noexcept {
    return (size + granule - 1) / granule;
  }

  void deallocate_without_room(void* block, std::size_t size) noexcept;
  bool make_room() noexcept;
  void clear() noexcept;

  using Lists = std::array<FreeBlock*, largest_block / granule + 1>;
  static Lists no_blocks;

  /// On the heap, because a library loaded by `dlopen` can have only a little initial-exec TLS.
  Lists* free_ = &no_blocks;
  std::size_t room_ = 0;
  bool thread_ended_ = false;
};

extern constinit FERRY_DETAIL_THREAD_LOCAL BlockCache block_cache;

/// Derive from this to allocate from the block cache. A polymorphic class needs a virtual
/// destructor, which supplies the size.
struct Pooled {
  // NOLINTNEXTLINE(misc-new-delete-overloads): only the sized form of delete can find the class.
  static void* operator new(std::size_t size) { return block_cache.allocate(size); }
  static void operator delete(void* block, std::size_t size) noexcept {
    block_cache.deallocate(block, size);
  }

  // Cached blocks have only the default alignment, and the application's types may need more.
  static void* operator new(std::size_t size, std::align_val_t alignment) {
    return ::operator new(size, alignment);
  }
  static void operator delete(void* block, std::align_val_t alignment) noexcept {
    ::operator delete(block, alignment);
  }
};

/// The same for the standard library, as in `std::allocate_shared`.
template <class T>
struct PoolAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard fixes this name.

  PoolAllocator() = default;
  template <class U>
  explicit PoolAllocator(const PoolAllocator<U>& /*other*/) noexcept {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(block_cache.allocate(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t count) noexcept {
    block_cache.deallocate(block, count * sizeof(T));
  }
  friend bool operator==(PoolAllocator, PoolAllocator) = default;
};

}  // namespace ferry::detail
