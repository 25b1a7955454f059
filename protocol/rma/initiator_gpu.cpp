// The part of an initiator for accesses whose local side is GPU memory.

#include "protocol/rma/initiator.hpp"

namespace ferry::detail {

Result<Slice> Initiator::borrow(Window& window, const gpu::Place& user) noexcept {
  const gpu::IpcDescriptor& loan = window.terms.loan;
  if (!loan.exists()) return Error(Errc::unsupported, std::string(loan.obstacle()));
  if (window.borrowed) return *window.borrowed;
  return window.borrowed.emplace(
      host_.gpu().borrow_for_region(loan, window.terms.size, user, window.slot));
}

// Also true if that has failed.
bool Initiator::marks_have_passed(RemoteAccess& access) noexcept {
  RemoteAccess::GpuSide& side = *access.gpu_;
  gpu::Peer& peer = host_.gpu();
  if (!side.marks_passing)
    side.marks_passing = peer.copier.when_passed(std::move(side.marks), peer.signal);
  const auto passed = side.marks_passing.poll();
  return !passed || *passed;
}

// It is called again for as long as the link takes no frame of the access.
void Initiator::start_on_gpu(RemoteAccess& access) noexcept {
  RemoteAccess::GpuSide& side = *access.gpu_;
  if (std::exchange(side.started, true)) return;
  Window& window = *access.window_;
  gpu::Peer& peer = host_.gpu();
  const bool puts = access.verb_ == RemoteAccess::Verb::put;
  std::vector<gpu::Run> runs;
  std::uint64_t size = 0;
  for (const Transfer& range : access.ranges_) {
    runs.push_back(puts ? gpu::Run{range.remote_offset, range.local_offset, range.size}
                        : gpu::Run{range.local_offset, range.remote_offset, range.size});
    size += range.size;
  }
  const auto remote = window.is_direct() ? Slice({}, {window.memory, window.terms.size})
                                         : borrow(window, gpu::place_of(side.memory));
  if (remote && remote->via_gpu()) {
    peer.count(window.terms.loan, size);
  } else {
    peer.count_staged(
        size, remote ? std::string(window.terms.loan.obstacle()) : remote.error().message());
  }
  if (remote) {
    access.stage_ = RemoteAccess::Stage::copying;
    side.haul.emplace(peer.copier,
                      gpu::CopyOrder{puts ? *remote : side.memory, puts ? side.memory : *remote,
                                     std::move(runs), side.hold},
                      peer.signal);
  } else if (puts) {
    side.unloader.emplace(peer.copier, side.memory, std::move(runs), peer.signal);
  }
}

// False if the access has to go on later.
bool Initiator::haul(RemoteAccess& access, gpu::StagedCopy& haul) noexcept {
  Window& window = *access.window_;
  const auto done = haul.advance();
  access.steps_ = haul.steps();
  if (done && !*done) return false;
  if (!done) {
    finish(access, done.error());
    if (window.revoked) forget(window);
  } else if (window.is_direct() || !access.atomic_) {
    finish_copy(access);
  } else {
    leave_signal_to_owner(access);
  }
  return true;
}

// The data has gone by IPC or RDMA, so only the signal remains to be sent: as a put with no ranges.
void Initiator::leave_signal_to_owner(RemoteAccess& access) noexcept {
  access.only_signal_left_ = true;
  access.stage_ = RemoteAccess::Stage::queued;
  access.verb_ = RemoteAccess::Verb::put;
  access.ranges_ = {};
  access.issued_ = {};
}

// Empty if they have not left the GPU yet.
Part Initiator::next_bytes(RemoteAccess& access, std::size_t size) noexcept {
  RemoteAccess::GpuSide* side = access.gpu_.get();
  if (side == nullptr || !side->unloader)
    return {
        access.local_ + access.ranges_[access.issued_.range].local_offset + access.issued_.offset,
        size};
  const auto ready = side->unloader->peek();
  if (!ready) host_.gpu().fail(ready.error());
  return ready ? ready->first(std::min(size, ready->size())) : Part();
}

void Initiator::finish_landed() noexcept {
  while (RemoteAccess* access = landing_.front()) {
    if (access->gpu_->loaded_up_to > host_.gpu().loader().landed()) return;
    finish(*access, {});
  }
}

}  // namespace ferry::detail
