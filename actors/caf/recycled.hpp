#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <new>
#include <utility>

#include "ferry/detail/pool.hpp"

namespace ferry::detail {

/// Like `Pooled`, for the small objects that a worker allocates for each message and that any actor
/// frees. With `BlockCache`, a thread of CAF's scheduler would only fill its cache. Here a thread
/// that has a full set of spare blocks leaves it for one that has none.
class Recycled {
 public:
  static constexpr std::size_t block_size = 88;

  static void* operator new(std::size_t /*size*/) {
    if (spares.first == nullptr && !try_take_set()) return ::operator new(block_size);
    ++spares.room;
    return std::exchange(spares.first, spares.first->next);
  }

  static void operator delete(void* block) noexcept {
    if (spares.room == 0 && !try_make_room()) return ::operator delete(block);
    --spares.room;
    spares.first = ::new (block) FreeBlock{spares.first};
  }

 private:
  struct FreeBlock {
    FreeBlock* next;
  };

  struct Spares {
    FreeBlock* first;
    std::size_t room;
    bool thread_ended;
  };

  static bool may_keep_spares() noexcept;
  static bool try_take_set() noexcept;
  static bool try_make_room() noexcept;

  static constinit std::array<std::atomic<FreeBlock*>, 16> full_sets;
  static constinit FERRY_DETAIL_THREAD_LOCAL Spares spares;
};

}  // namespace ferry::detail
