#include "protocol/rma/imported_keys.hpp"

namespace ferry::detail {

std::uint32_t ImportedKeys::free_slot() noexcept {
  do {
    last_slot_ = last_slot_ % (more_follows - 1) + 1;
  } while (by_slot_.contains(last_slot_));
  return last_slot_;
}

ImportedKey* ImportedKeys::find(std::uint64_t slot) const noexcept {
  const auto found = by_slot_.find(slot);
  return found != by_slot_.end() ? found->second : nullptr;
}

// No wake-up is lost, because each side writes and then looks, with a fence between: this side the
// data and then the owner's flag, and the owner its flag and then the data.
void ImportedKeys::wake_owners() noexcept {
  if (written_.empty()) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  while (ImportedKey* imported = written_.pop_front()) {
    if (!imported->owes_nudge && !imported->owner_may_sleep()) continue;
    // One nudge for each imported key waits for room, however often it is written meanwhile.
    imported->owes_nudge = !wire_.try_send(make_head(FrameKind::nudge, imported->slot));
    if (imported->owes_nudge) return written_.push_back(*imported);
  }
}

void ImportedKeys::forget(ImportedKey& imported) noexcept {
  if (imported.moves > 0) return;
  if (imported.linked()) wake_owners();
  if (imported.linked()) wire_.send_control(FrameKind::nudge, imported.slot);
  imported.unlink();
  imported.detach();
  const bool mover_tells_owner = imported.release_device_memory();
  if (by_slot_.erase(imported.slot) > 0 && !mover_tells_owner)
    wire_.send_control(FrameKind::forget, imported.slot);
}

void ImportedKeys::detach_all() noexcept {
  for (const auto& [slot, imported] : by_slot_) {
    imported->unlink();
    imported->detach();
  }
}

void ImportedKeys::end() noexcept {
  detach_all();
  for (const auto& [slot, imported] : std::exchange(by_slot_, {})) {
    imported->release_device_memory();
    imported->moves = 0;
  }
}

}  // namespace ferry::detail
