#include "ferry/detail/storage.hpp"

#include <pthread.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "core/memory/dependents.hpp"

namespace ferry::detail {
namespace {

std::atomic<bool> has_any_dependents{false};

/// Little memory has dependents, so they are kept in one table instead of a field in every storage.
struct Dependents {
  // Never destroyed: buffers in static storage may need it.
  static Dependents& instance() {
    static auto* const dependents = new Dependents;
    return *dependents;
  }

  // A child made by `fork` shares the parent's devices, so it forgets what they hold, and
  // releases none of it.
  Dependents() {
    ::pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                     [] {
                       std::construct_at(&instance().of);
                       instance().mutex.unlock();
                     });
  }

  std::mutex mutex;
  std::unordered_map<const void*, std::map<const void*, std::shared_ptr<void>>> of;
};

}  // namespace

void Storage::set_dependent(const void* key, std::shared_ptr<void> dependent) {
  const void* anchor = backing().anchor;
  if (anchor == this) flags_ |= has_dependents;
  has_any_dependents = true;
  const std::lock_guard lock(Dependents::instance().mutex);
  Dependents::instance().of[anchor][key].swap(dependent);
}

bool may_have_dependents() noexcept { return has_any_dependents.load(std::memory_order_relaxed); }

void Storage::drop_dependents() noexcept { drop_dependents_of(this); }

void drop_dependents_of(const void* anchor) noexcept {
  if (!may_have_dependents()) return;
  std::unique_lock lock(Dependents::instance().mutex);
  const auto last = Dependents::instance().of.extract(anchor);
  lock.unlock();
}

}  // namespace ferry::detail
