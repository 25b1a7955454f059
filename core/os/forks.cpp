#include "core/os/forks.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <unordered_set>

#include "ferry/detail/executor.hpp"

namespace ferry::detail {
namespace {

struct KeptFromChildren {
  // Never destroyed: handles in static storage may need it.
  static KeptFromChildren& instance() {
    static auto* const kept = new KeptFromChildren;
    return *kept;
  }

  KeptFromChildren() {
    ::pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                     [] { instance().mark_all_inherited(); });
  }

  void mark_all_inherited() noexcept {
    for (Executor* executor : executors) executor->mark_inherited();
    // The descriptors are replaced, not closed, so that an inherited handle can never refer to a
    // file that the child opens later.
    const int placeholder = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    for (const int descriptor : descriptors) ::dup3(placeholder, descriptor, O_CLOEXEC);
    ::close(placeholder);
    mutex.unlock();
  }

  template <class Change>
  static void update(Change change) {
    const std::lock_guard lock(instance().mutex);
    change(instance());
  }

  std::mutex mutex;
  std::unordered_set<int> descriptors;
  std::unordered_set<Executor*> executors;
};

}  // namespace

void keep_from_children(int descriptor) {
  KeptFromChildren::update([&](auto& kept) { kept.descriptors.insert(descriptor); });
}

void keep_from_children(Executor& executor) {
  KeptFromChildren::update([&](auto& kept) { kept.executors.insert(&executor); });
}

void stop_keeping(int descriptor) noexcept {
  KeptFromChildren::update([&](auto& kept) { kept.descriptors.erase(descriptor); });
}

void stop_keeping(Executor& executor) noexcept {
  KeptFromChildren::update([&](auto& kept) { kept.executors.erase(&executor); });
}

}  // namespace ferry::detail
