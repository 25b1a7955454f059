#pragma once

#include <pthread.h>

#include <mutex>

namespace ferry::detail {

/// The process's one `T`, behind a lock that a child made by `fork` finds free. It is never
/// destroyed, because handles in static storage may need it.
template <class T>
class ProcessWide {
 public:
  /// Any thread. `use(T&)` runs under the lock, and must take no other.
  template <class Use>
  static auto with(Use use) {
    const std::lock_guard lock(instance().mutex_);
    return use(instance().value_);
  }

 private:
  ProcessWide() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    ::pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static ProcessWide& instance() {
    static auto* const only = new ProcessWide;
    return *only;
  }

  std::mutex mutex_;
  T value_;
};

}  // namespace ferry::detail
