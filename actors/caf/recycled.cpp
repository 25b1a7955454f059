#include "actors/caf/recycled.hpp"

#include <algorithm>

#include "ferry/detail/list.hpp"

namespace ferry::detail {
namespace {

#ifdef FERRY_NO_BLOCK_CACHE
constexpr std::size_t blocks_per_set = 0;  // AddressSanitizer must see every block being freed.
#else
constexpr std::size_t blocks_per_set = 256;
#endif

}  // namespace

constinit FERRY_DETAIL_THREAD_LOCAL Recycled::Spares Recycled::spares{};

constinit std::array<std::atomic<Recycled::FreeBlock*>, 16> Recycled::full_sets{};

bool Recycled::may_keep_spares() noexcept {
  struct FreeAtThreadEnd : Immovable {
    ~FreeAtThreadEnd() {
      while (spares.first != nullptr)
        ::operator delete(std::exchange(spares.first, spares.first->next));
      spares = {nullptr, 0, true};
    }
  };
  if (blocks_per_set == 0 || spares.thread_ended) return false;
  thread_local const FreeAtThreadEnd cleanup;
  return true;
}

bool Recycled::try_take_set() noexcept {
  for (std::atomic<FreeBlock*>& set : full_sets) {
    if (set.load(std::memory_order_relaxed) == nullptr || !may_keep_spares()) continue;
    spares.first = set.exchange(nullptr, std::memory_order_acquire);
    if (spares.first == nullptr) continue;
    spares.room = 0;
    return true;
  }
  return false;
}

bool Recycled::try_make_room() noexcept {
  if (!may_keep_spares()) return false;
  const auto try_leave_set = [](std::atomic<FreeBlock*>& set) {
    FreeBlock* none = nullptr;
    return set.load(std::memory_order_relaxed) == nullptr &&
           set.compare_exchange_strong(none, spares.first, std::memory_order_release);
  };
  if (spares.first != nullptr && !std::ranges::any_of(full_sets, try_leave_set)) return false;
  spares = {nullptr, blocks_per_set, false};
  return true;
}

}  // namespace ferry::detail
