#include "protocol/rma/responder.hpp"

#include "protocol/failure.hpp"

namespace ferry::detail {
namespace {

/// Each unanswered access can have a denial and a `done`, and each slot a revocation.
constexpr std::size_t most_answers = 4 * most_unanswered + most_open_slots;

}  // namespace

OpenKey::OpenKey(Responder& responder, std::uint32_t slot, std::shared_ptr<IssuedKey> grant,
                 const Opened& terms) noexcept
    : responder_(responder), slot_(slot), grant_(std::move(grant)), lent_(terms.loan.exists()) {
  if (terms.file.inode != 0) permit_ = terms.permit;
  grant_->open_keys.push_back(*this);
}

OpenKey::~OpenKey() {
  unlink();
  if (permit_) grant_->region->return_permit(*permit_);
}

void OpenKey::revoke() noexcept {
  unlink();
  responder_.host_.request_turn();
  responder_.answer(FrameKind::revoked, slot_);
  if (permit_) return grant_->region->cancel_permit(*permit_);
  if (!is_reached()) responder_.on_forget(slot_);
}

bool Responder::on_request(const FrameHead& head, Part body) noexcept {
  // Before a write wakes a task, so that `done` can leave together with that task's answer.
  host_.request_turn();
  const auto kind = static_cast<FrameKind>(head.kind);
  bool valid = false;
  if (kind == FrameKind::open) {
    valid = !in_access_ && (head.channel & more_follows) == 0 && open(head.channel, body);
  } else {
    admit(head);
    valid = !admitted_ || (kind == FrameKind::put   ? put(head, body)
                           : kind == FrameKind::get ? get(head.word, body)
                                                    : atomic(head.word, body));
  }
  if ((head.channel & more_follows) == 0) {
    in_access_ = false;
    admitted_.reset();
    scratch_ = {};
    ++ended_;
  }
  return valid && answers_.size() <= most_answers;
}

void Responder::admit(const FrameHead& head) noexcept {
  if (std::exchange(in_access_, true)) return;
  const auto found = openings_.find(head.channel & ~more_follows);
  // The signal behind a copy through a mapping must not fail alone.
  const bool is_atomic = static_cast<FrameKind>(head.kind) == FrameKind::atomic;
  if (found != openings_.end() &&
      (found->second.linked() || (found->second.is_reached() && is_atomic))) {
    admitted_ = found->second.grant_;
  } else {
    deny({Errc::unauthorized, "the key was revoked"});
  }
}

void Responder::deny(const Error& reason) noexcept {
  host_.request_turn();
  answer(FrameKind::denied).own_body = Buffer::copy_of(encode_failure(reason));
}

bool Responder::open(std::uint32_t slot, Part body) noexcept {
  OpenRequest request{};
  if (!read_body(body, request) || openings_.contains(slot)) return false;
  const auto found = keys_.find(request.secret);
  if (found == keys_.end()) {
    deny({Errc::unauthorized, "the key was revoked, or is for another worker"});
  } else if (openings_.size() == most_open_slots) {
    deny(make_error(Errc::refused, "an endpoint can have {} regions open", most_open_slots));
  } else {
    const IssuedKey& grant = *found->second;
    Opened terms{};
    terms.size = grant.memory.size();
    terms.rights = grant.rights;
    terms.misalignment = reinterpret_cast<std::uintptr_t>(grant.memory.data()) % 8;
    terms.offset = static_cast<std::uint64_t>(grant.memory.data() - grant.region->memory.data());
    if (request.can_map != 0 && grant.region->has_file() && can_watch_peer())
      grant.region->lend_permit(terms);
    gpu::Peer::Lent lent;
    if (grant.region->is_on_device())
      lent = host_.gpu().lend_for_region(grant.region->device_memory(grant.memory), request.reach);
    terms.loan = lent.loan;
    auto exposure = expose(grant, terms);
    if (exposure) terms.native = exposure->key;
    OpenKey& opening = openings_.try_emplace(slot, *this, slot, found->second, terms).first->second;
    opening.token_ = std::move(lent.token);
    opening.exposure_ = std::move(exposure);
    if (opening.permit_ || opening.exposure_) grant.region->on_written_directly();
    answer(FrameKind::got).own_body = Buffer::copy_of(bytes_of(terms));
  }
  return true;
}

// Otherwise nobody could tell when a peer that was given up has stopped writing.
bool Responder::can_watch_peer() {
  if (!presence_) presence_ = wire_.link().watch_peer();
  return presence_ != nullptr;
}

// Null if accesses have to be served. An adapter's atomics on GPU memory are not relied on.
std::unique_ptr<Registration> Responder::expose(const IssuedKey& grant,
                                                const Opened& terms) noexcept {
  OneSided* adapter = wire_.link().one_sided();
  if (adapter == nullptr || grant.memory.empty() || terms.loan.exists() ||
      grant.region->device_memory(grant.memory).kind() == MemoryKind::managed)
    return nullptr;
  auto exposed = adapter->expose(grant.memory, grant.rights);
  if (!exposed) return nullptr;
  if (grant.region->is_on_device()) (*exposed)->key.takes_atomics = 0;
  return std::move(*exposed);
}

// The initiator knows the bounds and the rights, so going past them breaks the protocol.
std::byte* Responder::reach(std::uint64_t offset, std::uint64_t size,
                            Rights needed) const noexcept {
  const bool allowed = size > 0 && is_within(offset, size, admitted_->memory.size()) &&
                       allows(admitted_->rights, needed);
  return allowed ? admitted_->memory.data() + offset : nullptr;
}

std::byte* Responder::landing_place(const FrameHead& head) noexcept {
  // Small puts come whole, so that nobody sees half a word.
  if (head.size <= largest_inline_body || head.size > largest_memory_frame) return nullptr;
  admit(head);
  if (!admitted_) return scratch_.room_for(head.size);
  std::byte* place = reach(head.word, head.size, Rights::write);
  if (place == nullptr || !admitted_->region->is_on_device()) return place;
  return host_.gpu().loader().room_for(admitted_->region->device_memory(admitted_->memory),
                                       head.size);
}

bool Responder::put(const FrameHead& head, Part body) noexcept {
  if (body.empty()) return true;
  std::byte* place = reach(head.word, body.size(), Rights::write);
  if (place == nullptr) return false;
  if (admitted_->region->is_on_device()) {
    gpu::Peer& peer = host_.gpu();
    peer.loader().write(admitted_->region->device_memory(admitted_->memory), head.word, body,
                        admitted_);
    peer.count_staged(body.size());
    loaded_up_to_ = peer.loader().taken();
    return true;
  }
  if (place != body.data()) copy_bytes(place, body);
  admitted_->region->on_written({place, body.size()});
  return true;
}

bool Responder::get(std::uint64_t offset, Part body) noexcept {
  std::uint64_t size = 0;
  std::byte* place = read_body(body, size) ? reach(offset, size, Rights::read) : nullptr;
  if (place == nullptr) return false;
  Answer& bytes = answer(FrameKind::got);
  bytes.grant = admitted_;
  bytes.memory = {place, size};
  return true;
}

bool Responder::atomic(std::uint64_t offset, Part body) noexcept {
  Atomic operation;
  if (!read_body(body, operation) || !is_known(operation)) return false;
  std::byte* place = reach(offset, operation.width, rights_for(operation));
  if (place == nullptr || reinterpret_cast<std::uintptr_t>(place) % operation.width != 0)
    return false;
  if (operation.op == Atomic::signal && answers_.empty() && !admitted_->region->is_on_device()) {
    perform(operation, place);
    admitted_->region->on_written({place, operation.width});
    return true;
  }
  // In line, because a signal must not overtake the gets before it.
  Answer& later = answer(FrameKind::atomic);
  later.grant = admitted_;
  later.memory = {place, operation.width};
  later.atomic = operation;
  return true;
}

void Responder::on_forget(std::uint64_t slot) noexcept { openings_.erase(slot); }

void Responder::on_nudge(std::uint64_t slot) noexcept {
  if (const auto found = openings_.find(slot); found != openings_.end())
    found->second.grant_->region->on_written_directly();
}

Responder::Answer& Responder::answer(FrameKind kind, std::uint64_t word) noexcept {
  if (told_ < ended_)
    answers_.push_back({FrameKind::done, told_ = ended_, {}, {}, {}, {}, loaded_up_to_});
  return answers_.emplace_back(Answer{kind, word, {}, {}, {}, {}, loaded_up_to_});
}

void Responder::advance() noexcept {
  if (answers_.empty() && told_ == ended_) return;
  wire_.link().gather();
  if (gpu::Peer* peer = host_.gpu_if_used()) {
    unload_ahead();
    if (told_ < ended_ && loaded_up_to_ > peer->loader().landed())
      answers_.push_back({FrameKind::done, told_ = ended_, {}, {}, {}, {}, loaded_up_to_});
  }
  for (std::size_t sent = 0; !answers_.empty(); answers_.pop_front()) {
    if (!send(answers_.front(), sent)) return;
  }
  if (told_ < ended_ && wire_.try_send(make_head(FrameKind::done, ended_))) told_ = ended_;
}

// False if some of it has to wait.
bool Responder::send(Answer& next, std::size_t& sent) noexcept {
  if (next.loaded_up_to > 0 && next.loaded_up_to > host_.gpu().loader().landed()) return false;
  if (next.kind == FrameKind::atomic) {
    const auto outcome = next.grant->region->is_on_device()
                             ? perform_on_gpu(next)
                             : std::optional(perform(next.atomic, next.memory.data()));
    if (!outcome) host_.gpu().fail(outcome.error());
    const auto performed = outcome ? *outcome : std::nullopt;
    if (!performed) return false;
    const std::uint64_t before = *performed;
    std::exchange(next.grant, nullptr)->region->on_written(next.memory);
    if (next.atomic.op == Atomic::signal) return true;
    next.kind = FrameKind::got;
    next.own_body = Buffer::copy_of(bytes_of(before));
  }
  if (!next.grant)
    return wire_.try_send(make_head(next.kind, next.word, next.own_body.size()),
                          next.own_body.bytes());
  while (!next.memory.empty()) {
    if (sent >= slice) {
      host_.request_turn();
      return false;
    }
    const Part ready = next.grant->region->is_on_device() ? next_bytes(next) : next.memory;
    if (ready.empty()) return false;
    const Part part =
        ready.first(std::min({ready.size(), wire_.link().chunk_size(), largest_memory_frame}));
    if (!wire_.try_send(make_head(FrameKind::got, 0, part.size()), part)) return false;
    if (GpuWork* work = next.gpu.get(); work != nullptr && work->unloader)
      work->unloader->consume(part.size());
    next.memory = next.memory.subspan(part.size());
    sent += part.size();
  }
  return true;
}

void Responder::end(bool peer_let_go) noexcept {
  for (const auto& [slot, opening] : openings_) {
    if (opening.lent_) host_.gpu().quarantine(opening.grant_);
    if (!opening.permit_ && !opening.exposure_) continue;
    ServedRegion& region = *opening.grant_->region;
    if (opening.permit_ && !peer_let_go) region.on_peer_lost(opening.grant_->key, presence_);
    // Its last nudge may not have come.
    region.on_written_directly();
  }
  openings_.clear();
  presence_.reset();
  answers_.clear();
  admitted_.reset();
}

}  // namespace ferry::detail
