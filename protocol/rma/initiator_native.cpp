// The part of an initiator for accesses that the link's adapter carries out.

#include "protocol/rma/initiator.hpp"

namespace ferry::detail {
namespace {

bool is_native(const Atomic& atomic, const Window& window) noexcept {
  return atomic.width == sizeof(std::uint64_t) && window.terms.native.takes_atomics != 0;
}

}  // namespace

// False if it has to be served. Host memory that cannot be registered is copied through the link's.
bool Initiator::start_natively(RemoteAccess& access) noexcept {
  Window& window = *access.window_;
  const bool is_atomic = access.verb_ == RemoteAccess::Verb::atomic;
  if ((is_atomic && access.atomic_ && !is_native(*access.atomic_, window)) ||
      (access.gpu_ && access.gpu_->started))
    return false;
  std::size_t size = 0;
  for (const Transfer& range : access.ranges_) size += range.size;
  if (size >= OneSided::smallest_registered && access.local_memory_.kind() != MemoryKind::managed) {
    if (auto pinned = wire_.link().one_sided()->pin(access.local_memory_,
                                                    access.verb_ == RemoteAccess::Verb::get))
      access.pinned_ = std::move(*pinned);
  }
  if (access.gpu_ && !access.pinned_) return false;
  if (is_atomic) access.issued_.range = access.ranges_.size();
  access.stage_ = RemoteAccess::Stage::native;
  ++window.native_accesses;
  return true;
}

// False if the access has to go on later.
bool Initiator::issue(RemoteAccess& access, OneSided& adapter) noexcept {
  Window& window = *access.window_;
  if (access.ranges_.size() > 1 || access.atomic_) wire_.link().gather();
  for (auto& at = access.issued_; at.range < access.ranges_.size();) {
    const Transfer& range = access.ranges_[at.range];
    const std::span local(access.local_ + range.local_offset + at.offset, range.size - at.offset);
    const RemoteKey remote = window.terms.native.at(range.remote_offset + at.offset);
    const std::size_t size = access.verb_ == RemoteAccess::Verb::put
                                 ? adapter.write(access.pinned_.get(), local, remote)
                                 : adapter.read(access.pinned_.get(), local, remote);
    if (size == 0) return false;
    at.advance(access.ranges_, size);
    access.native_up_to_ = adapter.issued();
  }
  if (const auto& atomic = access.atomic_; atomic && is_native(*atomic, window)) {
    if (!update(access, *atomic, adapter)) return false;
  } else if (atomic) {
    if (adapter.completed() < access.native_up_to_) return false;
    --window.native_accesses;
    leave_signal_to_owner(access);
    return true;
  }
  if (access.writes()) note_written(window);
  native_.push_back(access);
  if (adapter.completed() >= access.native_up_to_) host_.request_turn();
  return true;
}

// An adapter can add, and compare and swap. The other operations try the second until it succeeds.
bool Initiator::update(RemoteAccess& access, const Atomic& atomic, OneSided& adapter) noexcept {
  const RemoteKey word = access.window_->terms.native.at(access.atomic_offset_);
  const bool adds = atomic.op == AtomicOp::add || atomic.op == Atomic::signal;
  if (adds || atomic.op == Atomic::compare_swap) {
    if (!adapter.update(word, atomic.operand, adds ? nullptr : &atomic.expected, &access.found_))
      return false;
    access.native_up_to_ = adapter.issued();
    return true;
  }
  if (adapter.completed() < access.native_up_to_) return false;
  if (access.guess_ == access.found_) return true;
  const std::uint64_t guess = access.found_;
  std::uint64_t desired = guess;
  perform(atomic, reinterpret_cast<std::byte*>(&desired));
  if (!adapter.update(word, desired, &guess, &access.found_)) return false;
  access.guess_ = guess;
  access.native_up_to_ = adapter.issued();
  return false;
}

void Initiator::finish_completed() noexcept {
  while (RemoteAccess* access = native_.front()) {
    if (wire_.link().one_sided()->completed() < access->native_up_to_) return;
    if (access->verb_ == RemoteAccess::Verb::atomic)
      copy_bytes(access->local_, bytes_of(access->found_));
    Window& window = *access->window_;
    if (--window.native_accesses == 0 && window.revoked) on_revoked(window.slot);
    finish(*access, {});
  }
}

}  // namespace ferry::detail
