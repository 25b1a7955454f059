#include "ferry/detail/storage.hpp"

#include <map>
#include <mutex>
#include <unordered_map>

namespace ferry::detail {
namespace {

/// Few storages have riders, so they are kept here and take no room in the others.
struct Riders {
  // Never destroyed: buffers in static storage may need it.
  static Riders& instance() {
    static auto* const riders = new Riders;
    return *riders;
  }

  std::mutex mutex;
  std::unordered_map<const Storage*, std::map<const void*, std::shared_ptr<void>>> of;
};

}  // namespace

std::shared_ptr<void> Storage::rider(const void* key) {
  if ((flags() & has_riders) == 0) return nullptr;
  const std::lock_guard lock(Riders::instance().mutex);
  return Riders::instance().of[this][key];
}

void Storage::set_rider(const void* key, std::shared_ptr<void> rider) {
  flags_ |= has_riders;
  const std::lock_guard lock(Riders::instance().mutex);
  Riders::instance().of[this][key].swap(rider);
}

void Storage::drop_riders() noexcept {
  std::unique_lock lock(Riders::instance().mutex);
  const auto last = Riders::instance().of.extract(this);
  lock.unlock();
}

}  // namespace ferry::detail
