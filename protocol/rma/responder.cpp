#include "protocol/rma/responder.hpp"

#include "protocol/failure.hpp"

namespace ferry::detail {
namespace {

/// Each unanswered access can have a denial and a `done`, and each slot a revocation.
constexpr std::size_t most_answers = 4 * most_unanswered + most_open_slots;

}  // namespace

OpenKey::OpenKey(Responder& responder, std::uint32_t slot, std::shared_ptr<IssuedKey> key,
                 std::unique_ptr<MemoryExport> exported) noexcept
    : responder_(responder), slot_(slot), key_(std::move(key)), export_(std::move(exported)) {
  key_->open_keys.push_back(*this);
}

void OpenKey::revoke() noexcept {
  unlink();
  responder_.wire_.request_turn();
  responder_.answers_.add_frame(FrameKind::revoked, slot_);
  export_ ? export_->revoke() : responder_.on_forget(slot_);
}

bool Responder::on_request(const FrameHead& head, Part body) noexcept {
  // Before a write wakes a task, so that `done` can leave together with that task's answer.
  wire_.request_turn();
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
    answers_.on_access_ended();
  }
  return valid && answers_.size() <= most_answers;
}

void Responder::admit(const FrameHead& head) noexcept {
  if (std::exchange(in_access_, true)) return;
  if (const auto found = open_keys_.find(head.channel & ~more_follows); found != open_keys_.end()) {
    const OpenKey& opened = found->second;
    const bool is_atomic = static_cast<FrameKind>(head.kind) == FrameKind::atomic;
    if (opened.linked() || (is_atomic && opened.export_ && opened.export_->has_separate_signals()))
      admitted_ = opened.key_;
  }
  if (!admitted_) deny({Errc::unauthorized, "the key was revoked"});
}

void Responder::deny(const Error& reason) noexcept {
  wire_.request_turn();
  answers_.add_frame(FrameKind::denied, 0, Buffer::copy_of(encode_failure(reason)));
}

bool Responder::open(std::uint32_t slot, Part body) noexcept {
  OpenRequest request{};
  if (!read_body(body, request) || open_keys_.contains(slot)) return false;
  const auto found = keys_.find(request.secret);
  if (found == keys_.end()) {
    deny({Errc::unauthorized, "the key was revoked, or is for another worker"});
  } else if (open_keys_.size() == most_open_slots) {
    deny(make_error(Errc::refused, "an endpoint can have {} regions open", most_open_slots));
  } else {
    grant_open(slot, found->second, request);
  }
  return true;
}

void Responder::grant_open(std::uint32_t slot, const std::shared_ptr<IssuedKey>& key,
                           const OpenRequest& request) noexcept {
  ServedRegion& region = *key->region;
  const bool has_list = !key->ranges.empty();
  // A peer with wire version 1 cannot be told the list, so it sees one range and is served.
  const bool hides_list = has_list && !wire_.allows_optional_frames();
  const std::byte* start = hides_list ? key->first_piece({}).data() : key->memory.data();
  Opened terms{};
  terms.size = key->size();
  terms.rights = key->rights;
  terms.misalignment = reinterpret_cast<std::uintptr_t>(start) % 8;
  terms.offset = static_cast<std::uint64_t>(start - region.memory.data());
  std::unique_ptr<MemoryExport> exported;
  if (!hides_list) {
    const Slice memory(region.device_memory(key->memory).storage, key->memory);
    exported = movers_.export_region(
        {slot, memory, request, region.permits, has_list, region.with_storage()}, terms);
    if (has_list) answers_.add_range_list(key);
  }
  if (exported && exported->relies_on_nudges()) region.on_written_directly();
  open_keys_.try_emplace(slot, *this, slot, key, std::move(exported));
  answers_.add_frame(FrameKind::got, 0, Buffer::copy_of(bytes_of(terms)));
}

// The initiator knows the bounds and the rights, so going past them breaks the protocol.
bool Responder::permits(ByteRange part, Rights needed) const noexcept {
  return part.size > 0 && is_within(part.offset, part.size, admitted_->size()) &&
         allows(admitted_->rights, needed);
}

std::byte* Responder::landing_place(const FrameHead& head) noexcept {
  // Small puts come whole, so that nobody sees half a word.
  if (head.size <= largest_inline_body || head.size > largest_memory_frame) return nullptr;
  admit(head);
  if (!admitted_) return scratch_.room_for(head.size);
  const ByteRange part{head.word, head.size};
  if (!permits(part, Rights::write)) return nullptr;
  const std::span<std::byte> place = admitted_->first_piece(part);
  if (place.size() < part.size) return scratch_.room_for(head.size);
  if (!admitted_->region->is_on_device()) return place.data();
  return movers_.staging().room_for(admitted_->region->device_memory(admitted_->memory), head.size);
}

bool Responder::put(const FrameHead& head, Part body) noexcept {
  if (body.empty()) return true;
  const ByteRange part{head.word, body.size()};
  if (!permits(part, Rights::write)) return false;
  ServedRegion& region = *admitted_->region;
  admitted_->ranges.for_each_piece(part, [&](ByteRange piece, std::size_t before) {
    const Part bytes = body.subspan(before, piece.size);
    if (region.is_on_device()) {
      return answers_.wait_for_landing(movers_.staging().write(
          region.device_memory(admitted_->memory), piece.offset, bytes, admitted_));
    }
    std::byte* place = admitted_->memory.data() + piece.offset;
    if (place != bytes.data()) copy_bytes(place, bytes);
    region.on_written({place, piece.size});
  });
  return true;
}

bool Responder::get(std::uint64_t offset, Part body) noexcept {
  std::uint64_t size = 0;
  if (!read_body(body, size) || !permits({offset, size}, Rights::read)) return false;
  answers_.add_get(admitted_, {offset, size});
  return true;
}

bool Responder::atomic(std::uint64_t offset, Part body) noexcept {
  Atomic operation;
  if (!read_body(body, operation) || !is_known(operation) ||
      !permits({offset, operation.width}, rights_for(operation)))
    return false;
  // A peer with wire version 1 does not know the list, so it could not check this itself.
  if (const RangeList& list = admitted_->ranges; !list.empty()) {
    const auto extent = reinterpret_cast<std::uintptr_t>(admitted_->memory.data());
    if (const auto valid = check_listed_word(list, extent, offset, operation.width); !valid) {
      deny(valid.error());
      admitted_.reset();
      return true;
    }
  }
  std::byte* place = admitted_->first_piece({offset, operation.width}).data();
  if (reinterpret_cast<std::uintptr_t>(place) % operation.width != 0) return false;
  // A signal needs no answer, but it must not overtake the gets before it.
  if (operation.op == Atomic::signal && answers_.size() == 0 &&
      !admitted_->region->is_on_device()) {
    perform(operation, place);
    admitted_->region->on_written({place, operation.width});
  } else {
    answers_.add_atomic(admitted_, {place, operation.width}, operation);
  }
  return true;
}

void Responder::on_nudge(std::uint64_t slot) noexcept {
  if (const auto found = open_keys_.find(slot); found != open_keys_.end())
    found->second.key_->region->on_written_directly();
}

void Responder::end(bool peer_has_stopped) noexcept {
  for (const auto& [slot, opened] : open_keys_) {
    MemoryExport* exported = opened.export_.get();
    if (exported == nullptr) continue;
    exported->on_connection_ended(opened.key_);
    ServedRegion& region = *opened.key_->region;
    if (auto peer = exported->presence(); peer && !peer_has_stopped)
      region.on_peer_lost(opened.key_->key, std::move(peer));
    // Its last nudge may not have come.
    if (exported->relies_on_nudges()) region.on_written_directly();
  }
  open_keys_.clear();
  answers_.clear();
  admitted_.reset();
}

}  // namespace ferry::detail
