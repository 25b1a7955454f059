#include "protocol/rma/windows.hpp"

namespace ferry::detail {

std::uint32_t Windows::free_slot() noexcept {
  do {
    last_slot_ = last_slot_ % (more_follows - 1) + 1;
  } while (by_slot_.contains(last_slot_));
  return last_slot_;
}

Window* Windows::find(std::uint64_t slot) const noexcept {
  const auto found = by_slot_.find(slot);
  return found != by_slot_.end() ? found->second : nullptr;
}

// No wake-up is lost, because each side writes and then looks, with a fence between: this side the
// data and then the owner's flag, and the owner its flag and then the data.
void Windows::wake_owners() noexcept {
  if (written_.empty()) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  while (Window* window = written_.pop_front()) {
    if (!window->owes_nudge && !window->owner_may_sleep()) continue;
    // One nudge for each window waits for room, however often it is written meanwhile.
    window->owes_nudge = !wire_.try_send(make_head(FrameKind::nudge, window->slot));
    if (window->owes_nudge) return written_.push_back(*window);
  }
}

void Windows::forget(Window& window) noexcept {
  if (window.moves > 0) return;
  if (window.linked()) wake_owners();
  if (window.linked()) wire_.send_control(FrameKind::nudge, window.slot);
  window.unlink();
  window.detach();
  const bool mover_tells_owner = window.release_device_memory();
  if (by_slot_.erase(window.slot) > 0 && !mover_tells_owner)
    wire_.send_control(FrameKind::forget, window.slot);
}

void Windows::detach_all() noexcept {
  for (const auto& [slot, window] : by_slot_) {
    window->unlink();
    window->detach();
  }
}

void Windows::end() noexcept {
  detach_all();
  for (const auto& [slot, window] : std::exchange(by_slot_, {})) {
    window->release_device_memory();
    window->moves = 0;
  }
}

}  // namespace ferry::detail
