#include "ferry/detail/storage.hpp"

#include <map>
#include <mutex>
#include <unordered_map>

namespace ferry::detail {
namespace {

/// Few storages have dependents, so they are kept in one table instead of a field in every storage.
struct Dependents {
  // Never destroyed: buffers in static storage may need it.
  static Dependents& instance() {
    static auto* const dependents = new Dependents;
    return *dependents;
  }

  std::mutex mutex;
  std::unordered_map<const Storage*, std::map<const void*, std::shared_ptr<void>>> of;
};

}  // namespace

std::shared_ptr<void> Storage::dependent(const void* key) {
  if ((flags() & has_dependents) == 0) return nullptr;
  const std::lock_guard lock(Dependents::instance().mutex);
  return Dependents::instance().of[this][key];
}

void Storage::set_dependent(const void* key, std::shared_ptr<void> dependent) {
  flags_ |= has_dependents;
  const std::lock_guard lock(Dependents::instance().mutex);
  Dependents::instance().of[this][key].swap(dependent);
}

void Storage::drop_dependents() noexcept {
  std::unique_lock lock(Dependents::instance().mutex);
  const auto last = Dependents::instance().of.extract(this);
  lock.unlock();
}

}  // namespace ferry::detail
