#include "protocol/rma/served_accesses.hpp"

#include <algorithm>
#include <vector>

namespace ferry::detail {
namespace {

using Verb = RemoteAccess::Verb;

}  // namespace

/// Takes the place of an access that was ended after some of it had been sent. It sends the last
/// frame if that is missing, takes the answer, and holds back fences and flushes meanwhile.
class ServedAccesses::Placeholder final : public RemoteAccess {
 public:
  explicit Placeholder(const RemoteAccess& original)
      : RemoteAccess(original.verb_, *original.imported_) {
    slot_only_.slot = original.imported_->slot;
    imported_ = &slot_only_;
    if (verb_ != Verb::put && !original.denial_) {
      const auto asked = original.ranges_.first(original.issued_.range);
      const auto unanswered = asked.subspan(original.answered_.range);
      unanswered_.assign(unanswered.begin(), unanswered.end());
    }
    ranges_ = unanswered_;
    issued_.range = unanswered_.size();
    answered_.offset = original.answered_.offset;
    serial_ = original.serial_;
    stage_ = original.stage_;
    denial_ = original.denial_;
    answer_began_ = original.answer_began_;
    given_up_ = true;
  }

 private:
  void finish(const Result<void>& /*outcome*/) noexcept override { delete this; }

  ImportedKey slot_only_;
  std::vector<Transfer> unanswered_;
};

bool ServedAccesses::send(RemoteAccess& access, std::size_t& allowance) noexcept {
  if (sending_ == nullptr && begun_ - done_ == most_unanswered) return false;
  while (access.stage_ != RemoteAccess::Stage::sent) {
    if (allowance == 0 || !send_next(access, allowance)) return false;
  }
  sent_.push_back(access);
  return true;
}

// An empty put ends an access that has nothing else left to send.
bool ServedAccesses::send_next(RemoteAccess& access, std::size_t& allowance) noexcept {
  const std::size_t ranges_left = access.ranges_.size() - access.issued_.range;
  if (access.denial_ || ranges_left == 0) {
    if (access.denial_ || !access.atomic_) return send_frame(access, FrameKind::put, 0, {}, true);
    return send_frame(access, FrameKind::atomic, access.atomic_offset_, bytes_of(*access.atomic_),
                      true);
  }
  const bool last_range = ranges_left == 1 && !access.atomic_;
  if (access.verb_ == Verb::put) return send_bytes(access, last_range, allowance);
  if (unanswered_reads_ == most_unanswered || !send_request(access, last_range)) return false;
  ++access.issued_.range;
  ++unanswered_reads_;
  return true;
}

bool ServedAccesses::send_bytes(RemoteAccess& access, bool last_range,
                                std::size_t& allowance) noexcept {
  RangeCursor& at = access.issued_;
  const Transfer& range = access.ranges_[at.range];
  const std::size_t left = range.size - at.offset;
  const Part ready = next_bytes(access);
  const Part part =
      ready.first(std::min({ready.size(), left, wire_.link().chunk_size(), largest_memory_frame}));
  if (part.empty() || !send_frame(access, FrameKind::put, range.remote_offset + at.offset, part,
                                  last_range && part.size() == left))
    return false;
  if (access.reader_) access.reader_->consume(part.size());
  at.advance(access.ranges_, part.size());
  spend(allowance, part.size() + range_overhead);
  return true;
}

// Empty if they have not left device memory yet.
Part ServedAccesses::next_bytes(RemoteAccess& access) noexcept {
  if (!is_device_memory(access.local_memory_)) {
    const Transfer& range = access.ranges_[access.issued_.range];
    return Part(access.local_ + range.local_offset, range.size).subspan(access.issued_.offset);
  }
  if (!access.reader_)
    access.reader_ = movers_.staging().read(access.local_memory_, access.ranges_);
  const auto ready = access.reader_->peek();
  if (!ready) wire_.fail(ready.error());
  return ready ? *ready : Part();
}

// For the frames that are answered with bytes.
bool ServedAccesses::send_request(RemoteAccess& access, bool last_range) noexcept {
  if (access.verb_ == Verb::open) {
    ImportedKey& imported = *access.imported_;
    imported.slot = imported_keys_.free_slot();
    const bool sent = send_frame(access, FrameKind::open, 0, bytes_of(access.request_), true);
    sent ? imported_keys_.add(imported) : void(imported.slot = 0);
    return sent;
  }
  if (const auto& atomic = access.atomic_; atomic && access.verb_ == Verb::atomic)
    return send_frame(access, FrameKind::atomic, access.atomic_offset_, bytes_of(*atomic), true);
  const Transfer& range = access.ranges_[access.issued_.range];
  return send_frame(access, FrameKind::get, range.remote_offset, bytes_of(range.size), last_range);
}

bool ServedAccesses::send_frame(RemoteAccess& access, FrameKind kind, std::uint64_t offset,
                                Part body, bool last) noexcept {
  const Channel slot(access.imported_->slot | (last ? 0 : more_follows));
  if (!last) wire_.link().gather();
  if (!wire_.try_send(make_head(kind, offset, body.size(), slot), body)) return false;
  if (sending_ == nullptr) ++begun_;
  sending_ = last ? nullptr : &access;
  ++access.steps_;
  access.stage_ = last ? RemoteAccess::Stage::sent : RemoteAccess::Stage::sending;
  return true;
}

std::byte* ServedAccesses::landing_place(const FrameHead& head) noexcept {
  RemoteAccess* access = answered_next();
  if (access == nullptr || access->verb_ == Verb::put || access->denial_ || lists_ranges(head))
    return nullptr;
  const RangeCursor& at = access->answered_;
  if (at.range == access->issued_.range || head.size == 0 ||
      head.size > std::min(access->ranges_[at.range].size - at.offset, largest_memory_frame)) {
    return nullptr;
  }
  access->answer_began_ = true;
  if (is_device_memory(access->local_memory_))
    return movers_.staging().room_for(access->local_memory_, head.size);
  if (access->local_ == nullptr) return scratch_.room_for(head.size);
  std::byte* place = access->local_ + access->ranges_[at.range].local_offset + at.offset;
  arriving_ = {place, head.size};
  return place;
}

// The movers check their fields where they use them, since a wrong one only makes accesses served.
bool ServedAccesses::are_valid(Part terms, const RangeList& list) const noexcept {
  Opened opened{};
  return read_body(terms, opened) && opened.rights >= Rights::read &&
         opened.rights <= Rights::read_write && opened.misalignment < sizeof(std::uint64_t) &&
         (list.empty() || list.size() == opened.size) && movers_.is_valid(opened);
}

bool ServedAccesses::on_ranges(Part body) noexcept {
  RemoteAccess* access = answered_next();
  if (access == nullptr || access->verb_ != Verb::open || access->answer_began_ || body.empty())
    return false;
  ++access->steps_;
  for (ByteRange range; take_fields(body, range);) {
    if (!access->imported_->ranges.append(range)) return false;
  }
  return body.empty();
}

bool ServedAccesses::on_got(const FrameHead& head, Part body) noexcept {
  if (lists_ranges(head)) return on_ranges(body);
  std::byte* place = landing_place(head);
  if (place == nullptr) return false;
  arriving_ = {};
  RemoteAccess& access = *answered_next();
  RangeCursor& at = access.answered_;
  ++access.steps_;
  if (is_device_memory(access.local_memory_)) {
    const std::size_t offset = access.ranges_[at.range].local_offset + at.offset;
    access.lands_at_ = movers_.staging().write(access.local_memory_, offset, body, access.hold_);
  } else if (place != body.data()) {
    copy_bytes(place, body);
  }
  at.advance(access.ranges_, body.size());
  if (at.offset == 0 && unanswered_reads_-- == most_unanswered) wire_.request_turn();
  const bool has_terms = access.verb_ == Verb::open && access.local_ != nullptr && at.offset == 0;
  return !has_terms || are_valid({access.local_, sizeof(Opened)}, access.imported_->ranges);
}

bool ServedAccesses::on_denied(const Error& reason) noexcept {
  RemoteAccess* access = answered_next();
  if (access == nullptr || access->answer_began_) return false;
  access->answer_began_ = true;
  access->denial_ = reason;
  if (access->verb_ != Verb::put) unanswered_reads_ -= access->issued_.range;
  wire_.request_turn();
  return true;
}

bool ServedAccesses::on_done(std::uint64_t count) noexcept {
  for (; done_ < count; ++done_) {
    RemoteAccess* access = sent_.front();
    if (access == nullptr) return false;
    const bool whole =
        access->verb_ == Verb::put || access->answered_.range == access->ranges_.size();
    if (!whole && !access->denial_) return false;
    if (access->lands_at_ > 0) {
      landing_.push_back(*access);
    } else {
      access->conclude(access->denial_ ? Result<void>(*access->denial_) : Result<void>());
    }
  }
  scratch_ = {};
  wire_.request_turn();
  return true;
}

void ServedAccesses::finish_landed() noexcept {
  while (RemoteAccess* access = landing_.front()) {
    if (access->lands_at_ > movers_.staging().landed()) return;
    access->conclude({});
  }
}

bool ServedAccesses::release(RemoteAccess& access) noexcept {
  if (is_device_memory(access.local_memory_) && access.verb_ == Verb::get && access.answer_began_)
    return false;
  if (&access == answered_next() && !arriving_.empty()) {
    std::byte* elsewhere = scratch_.room_for(arriving_.size());
    if (elsewhere == nullptr) return false;
    wire_.link().move_landing_place(std::exchange(arriving_, {}), elsewhere);
  }
  auto* placeholder = new Placeholder(access);
  List<RemoteAccess>::insert_before(access, *placeholder);
  if (sending_ == &access) sending_ = placeholder;
  return true;
}

void ServedAccesses::give_all_to(List<RemoteAccess>& list) noexcept {
  sending_ = nullptr;
  list.append(landing_);
  list.append(sent_);
}

void ServedAccesses::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.note("remote access", "waits for the peer's worker", sent_.count());
  snapshot.note("remote access", "waits for its copy to device memory", landing_.count());
}

}  // namespace ferry::detail
