#include "python/native/pin.hpp"

#include <atomic>

namespace ferry::python {
namespace {

/// A stack without a lock, which a `fork` could leave locked.
std::atomic<Pinned*> unpinned = nullptr;

}  // namespace

void Unpin::operator()(Pinned* pinned) const noexcept {
  pinned->next = unpinned.load();
  while (!unpinned.compare_exchange_weak(pinned->next, pinned)) {
  }
}

void release_unpinned() noexcept {
  if (unpinned.load(std::memory_order_relaxed) == nullptr) return;
  Pinned* pinned = unpinned.exchange(nullptr);
  while (pinned != nullptr) {
    enter_python([pinned] {
      PyBuffer_Release(&pinned->view);
      Py_XDECREF(pinned->owner);
    });
    delete std::exchange(pinned, pinned->next);
  }
}

}  // namespace ferry::python
