#include "protocol/rma/initiator.hpp"

#include <algorithm>
#include <cstring>

namespace ferry::detail {
namespace {

using Verb = RemoteAccess::Verb;

/// What a range counts for in a slice, however small it is.
constexpr std::size_t range_overhead = 256;

}  // namespace

// As with the ring's doorbell, each side writes and then looks, with a fence between.
void Initiator::wake_owners() noexcept {
  if (written_.empty()) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  while (Window* window = written_.pop_front()) {
    // An owner that an adapter writes to cannot say that it sleeps, so it is always nudged.
    if (window->is_direct() && !window->owes_nudge) {
      std::atomic<std::uint32_t>& sleeps = window->board->owner_sleeps;
      if (sleeps.load(std::memory_order_relaxed) == 0 || sleeps.exchange(0) == 0) continue;
    }
    // One nudge for each window waits for room, however often it is written meanwhile.
    window->owes_nudge = !wire_.try_send(make_head(FrameKind::nudge, window->slot));
    if (window->owes_nudge) return written_.push_back(*window);
  }
}

void Initiator::submit(RemoteAccess& access) noexcept {
  access.serial_ = issued_++;
  access.behind_fence_ = fence_;
  const bool first = queue_.empty();
  queue_.push_back(access);
  if (first) advance();
}

void Initiator::forget(Window& window) noexcept {
  if (window.native_accesses > 0) return;
  if (window.linked()) wake_owners();
  if (window.linked()) wire_.send_control(FrameKind::nudge, window.slot);
  window.detach();
  // Memory that was borrowed sends the frame itself, once it is unmapped.
  const bool borrowed = window.borrowed && *window.borrowed;
  window.borrowed.reset();
  if (windows_.erase(window.slot) > 0 && !borrowed)
    wire_.send_control(FrameKind::forget, window.slot);
}

void Initiator::advance() noexcept {
  finish_landed();
  finish_completed();
  std::size_t moved = 0;
  while (RemoteAccess* access = queue_.front()) {
    if (access->stage_ == RemoteAccess::Stage::queued && !access->only_signal_left_) {
      if (!finished_below(access->behind_fence_) || (access->gpu_ && !marks_have_passed(*access)))
        break;
      if (!start(*access)) continue;
    }
    const bool through = access->stage_ == RemoteAccess::Stage::copying ? copy(*access, moved)
                         : access->stage_ == RemoteAccess::Stage::native
                             ? issue(*access, *wire_.link().one_sided())
                             : send(*access, moved);
    if (!through) break;
  }
  if (moved >= slice) host_.request_turn();
  wake_owners();
}

// False if that has ended it.
bool Initiator::start(RemoteAccess& access) noexcept {
  const Window& window = *access.window_;
  if (window.revoked || (window.is_direct() && !window.has_permit())) {
    finish(access, Error(Errc::unauthorized,
                         "the key was revoked, or its owner has given this connection up"));
    return false;
  }
  if (const auto passed = access.gpu_ ? access.gpu_->marks_passing.poll() : true; !passed) {
    finish(access, passed.error());
    return false;
  }
  if (window.is_direct()) access.stage_ = RemoteAccess::Stage::copying;
  if (window.terms.native.exists() && start_natively(access)) return true;
  if (access.gpu_) start_on_gpu(access);
  return true;
}

// These two return false if the access has to go on later.
bool Initiator::copy(RemoteAccess& access, std::size_t& moved) noexcept {
  if (RemoteAccess::GpuSide* side = access.gpu_.get(); side != nullptr && side->haul)
    return haul(access, *side->haul);
  const Window& window = *access.window_;
  auto& at = access.issued_;
  while (access.verb_ != Verb::atomic && at.range < access.ranges_.size()) {
    if (moved >= slice) return false;
    const Transfer& range = access.ranges_[at.range];
    const std::size_t size = std::min(range.size - at.offset, slice);
    std::byte* local = access.local_ + range.local_offset + at.offset;
    std::byte* remote = window.memory + range.remote_offset + at.offset;
    access.verb_ == Verb::put ? std::memmove(remote, local, size)
                              : std::memmove(local, remote, size);
    at.advance(access.ranges_, size);
    ++access.steps_;
    moved += size + range_overhead;
  }
  finish_copy(access);
  return true;
}

void Initiator::finish_copy(RemoteAccess& access) noexcept {
  Window& window = *access.window_;
  if (access.atomic_) {
    const std::uint64_t before = perform(*access.atomic_, window.memory + access.atomic_offset_);
    if (access.verb_ == Verb::atomic) copy_bytes(access.local_, bytes_of(before));
  }
  if (access.writes() && window.is_direct()) note_written(window);
  if (window.revoked) forget(window);
  finish(access, {});
}

bool Initiator::send(RemoteAccess& access, std::size_t& moved) noexcept {
  if (access.stage_ == RemoteAccess::Stage::queued && begun_ - done_ == most_unanswered)
    return false;
  while (access.stage_ != RemoteAccess::Stage::sent) {
    if (moved >= slice || !send_next(access, moved)) return false;
  }
  sent_.push_back(access);
  if (access.window_->revoked) forget(*access.window_);
  return true;
}

bool Initiator::send_next(RemoteAccess& access, std::size_t& moved) noexcept {
  auto& at = access.issued_;
  if (access.denial_ || at.range == access.ranges_.size()) {
    if (access.denial_ || !access.atomic_) return send_frame(access, FrameKind::put, 0, {}, true);
    return send_frame(access, FrameKind::atomic, access.atomic_offset_, bytes_of(*access.atomic_),
                      true);
  }
  const Transfer& range = access.ranges_[at.range];
  const bool last_range = at.range + 1 == access.ranges_.size() && !access.atomic_;
  if (access.verb_ == Verb::put) {
    const Part part = next_bytes(
        access,
        std::min({range.size - at.offset, wire_.link().chunk_size(), largest_memory_frame}));
    if (part.empty()) return false;
    const bool last = last_range && at.offset + part.size() == range.size;
    if (!send_frame(access, FrameKind::put, range.remote_offset + at.offset, part, last))
      return false;
    if (RemoteAccess::GpuSide* side = access.gpu_.get(); side != nullptr && side->unloader)
      side->unloader->consume(part.size());
    at.advance(access.ranges_, part.size());
    moved += part.size() + range_overhead;
    return true;
  }

  if (unanswered_reads_ == most_unanswered) return false;
  Window& window = *access.window_;
  if (access.verb_ == Verb::open) {
    do {
      window.slot = last_slot_ = last_slot_ % (more_follows - 1) + 1;
    } while (windows_.contains(window.slot));
    if (!send_frame(access, FrameKind::open, 0, bytes_of(access.request_), true)) {
      window.slot = 0;
      return false;
    }
    windows_.emplace(window.slot, &window);
  } else if (access.verb_ == Verb::atomic) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): set for this verb.
    if (!send_frame(access, FrameKind::atomic, access.atomic_offset_, bytes_of(*access.atomic_),
                    true))
      return false;
  } else if (!send_frame(access, FrameKind::get, range.remote_offset, bytes_of(range.size),
                         last_range)) {
    return false;
  }
  ++at.range;
  ++unanswered_reads_;
  return true;
}

bool Initiator::send_frame(RemoteAccess& access, FrameKind kind, std::uint64_t offset, Part body,
                           bool last) noexcept {
  const Channel slot(access.window_->slot | (last ? 0 : more_follows));
  if (!last) wire_.link().gather();
  if (!wire_.try_send(make_head(kind, offset, body.size(), slot), body)) return false;
  if (access.stage_ == RemoteAccess::Stage::queued) ++begun_;
  ++access.steps_;
  access.stage_ = last ? RemoteAccess::Stage::sent : RemoteAccess::Stage::sending;
  return true;
}

RemoteAccess* Initiator::answered_next() const noexcept {
  if (!sent_.empty()) return sent_.front();
  RemoteAccess* first = queue_.front();
  return first != nullptr && first->stage_ == RemoteAccess::Stage::sending ? first : nullptr;
}

std::byte* Initiator::landing_place(const FrameHead& head) noexcept {
  RemoteAccess* access = answered_next();
  if (access == nullptr || access->verb_ == Verb::put || access->denial_) return nullptr;
  const auto& at = access->answered_;
  if (at.range == access->issued_.range || head.size == 0 ||
      head.size > std::min(access->ranges_[at.range].size - at.offset, largest_memory_frame)) {
    return nullptr;
  }
  access->answer_began_ = true;
  if (access->gpu_) return host_.gpu().loader().room_for(access->gpu_->memory, head.size);
  if (access->local_ == nullptr) return scratch_.room_for(head.size);
  std::byte* place = access->local_ + access->ranges_[at.range].local_offset + at.offset;
  arriving_ = {place, head.size};
  return place;
}

// The other fields are checked where they are used, since a wrong one only makes accesses served.
bool Initiator::are_valid(Part terms) const noexcept {
  Opened opened{};
  return read_body(terms, opened) && opened.rights >= Rights::read &&
         opened.rights <= Rights::read_write && opened.misalignment < sizeof(std::uint64_t) &&
         (!opened.native.exists() || wire_.link().one_sided() != nullptr);
}

bool Initiator::on_got(const FrameHead& head, Part body) noexcept {
  std::byte* place = landing_place(head);
  if (place == nullptr) return false;
  arriving_ = {};
  RemoteAccess& access = *answered_next();
  ++access.steps_;
  if (RemoteAccess::GpuSide* side = access.gpu_.get()) {
    gpu::Loader& loader = host_.gpu().loader();
    loader.write(side->memory,
                 access.ranges_[access.answered_.range].local_offset + access.answered_.offset,
                 body, side->hold);
    side->loaded_up_to = loader.taken();
  } else if (place != body.data()) {
    copy_bytes(place, body);
  }
  access.answered_.advance(access.ranges_, body.size());
  if (access.answered_.offset == 0 && unanswered_reads_-- == most_unanswered) host_.request_turn();
  const bool has_terms =
      access.verb_ == Verb::open && access.local_ != nullptr && access.answered_.offset == 0;
  return !has_terms || are_valid({access.local_, sizeof(Opened)});
}

bool Initiator::on_denied(const Error& reason) noexcept {
  RemoteAccess* access = answered_next();
  if (access == nullptr || access->answer_began_) return false;
  access->answer_began_ = true;
  access->denial_ = reason;
  if (access->verb_ != Verb::put) unanswered_reads_ -= access->issued_.range;
  host_.request_turn();
  return true;
}

bool Initiator::on_done(std::uint64_t count) noexcept {
  for (; done_ < count; ++done_) {
    RemoteAccess* access = sent_.front();
    if (access == nullptr) return false;
    const bool whole =
        access->verb_ == Verb::put || access->answered_.range == access->ranges_.size();
    if (!whole && !access->denial_) return false;
    if (access->gpu_ && access->gpu_->loaded_up_to > 0) {
      landing_.push_back(*access);
      continue;
    }
    finish(*access, access->denial_ ? Result<void>(*access->denial_) : Result<void>());
  }
  scratch_ = {};
  host_.request_turn();
  return true;
}

void Initiator::on_revoked(std::uint64_t slot) noexcept {
  const auto found = windows_.find(slot);
  if (found == windows_.end()) return;
  Window& window = *found->second;
  window.revoked = true;
  const RemoteAccess* first = queue_.front();
  const bool in_use = first != nullptr && first->window_ == &window &&
                      (first->stage_ == RemoteAccess::Stage::copying || (first->only_signal_left_));
  if (!in_use) forget(window);
}

void Initiator::finish(RemoteAccess& access, const Result<void>& outcome) noexcept {
  access.unlink();
  access.gpu_.reset();
  access.pinned_.reset();
  access.finish(outcome);
}

void Initiator::end(const Error& ending) noexcept {
  for (const auto& [slot, window] : std::exchange(windows_, {})) {
    window->detach();
    window->borrowed.reset();
    window->native_accesses = 0;
  }
  for (List<RemoteAccess>* list : {&native_, &landing_, &sent_, &queue_}) {
    while (RemoteAccess* access = list->front()) {
      access->lost_ = access->writes() && !access->given_up_;
      if (access->lost_) ++lost_;
      finish(*access, ending);
    }
  }
}

}  // namespace ferry::detail
