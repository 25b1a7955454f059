#include "actors/protocol/sender.hpp"

#include <algorithm>

namespace ferry::detail {
void Sender::submit(Outgoing& outgoing) noexcept {
  if (outgoing.is_message()) {
    ++owed_;
  } else {
    outgoing.number_ = accesses_.issued();
    if (outgoing.kind_ == Outgoing::Kind::fence) accesses_.fence();
  }
  const bool first = queue_.empty();
  queue_.push_back(outgoing);
  if (!first) return;
  send_queue();
  // So that the stall is timed.
  if (lacks_credit()) host_.request_turn();
}

void Sender::cancel(Outgoing& outgoing, const Error& reason) noexcept {
  if (outgoing.stage_ >= Outgoing::Stage::helping) {
    if (!outgoing.feed_ || outgoing.feed_->has_begun()) return;
    wire_.send_control(FrameKind::revoke, outgoing.number_);
  }
  if (outgoing.is_message()) {
    if (outgoing.stage_ == Outgoing::Stage::waiting) {
      if (!reclaim(outgoing) || (outgoing.offer_ && !mover_->withdraw(*outgoing.offer_))) return;
      take_announced(outgoing.number_);
      wire_.send_control(FrameKind::revoke, outgoing.number_);
    }
    --owed_;
  }
  finish(outgoing, reason);
  host_.request_turn();
}

void Sender::close() noexcept {
  closing_ = true;
  send_queue();
}

void Sender::send_queue() noexcept {
  while (Outgoing* next = queue_.front()) {
    if (!start(*next)) return;
  }
  if (closing_ && !close_sent_ && accesses_.finished_below(accesses_.issued())) {
    close_sent_ = wire_.try_send(make_head(FrameKind::close, 0));
  }
}

// Unless the receiver has said that it is full, more credit is on its way.
bool Sender::is_announced(const Outgoing& message) const noexcept {
  const std::size_t size = eager_size(message.contents_);
  return message.kind_ == Outgoing::Kind::synchronous || size > eager_limit_ ||
         (peer_budget_full_ && !can_be_eager(size));
}

bool Sender::lacks_credit() const noexcept {
  const Outgoing* next = queue_.front();
  if (next == nullptr || !next->is_message()) return false;
  return is_announced(*next) ? announcements_ < announcements_for(next->contents_.header.size())
                             : !can_be_eager(eager_size(next->contents_));
}

// False if it has to wait, for credit, for the link or for remote accesses.
bool Sender::start(Outgoing& outgoing) noexcept {
  if (!outgoing.is_message() && !accesses_.finished_below(outgoing.number_)) return false;
  if (outgoing.kind_ == Outgoing::Kind::fence) {
    finish(outgoing, {});
    return true;
  }
  if (outgoing.kind_ == Outgoing::Kind::flush) {
    if (!wire_.try_send(make_head(FrameKind::flush, flush_count_ + 1))) return false;
    outgoing.flush_count_ = ++flush_count_;
    outgoing.number_ = next_number_;
    outgoing.stage_ = Outgoing::Stage::waiting;
    flushes_.push_back(outgoing);
    return true;
  }
  if (is_announced(outgoing)) return announce(outgoing);
  if (!can_be_eager(eager_size(outgoing.contents_)) || !write_eager(outgoing.contents_))
    return false;
  finish(outgoing, {});
  return true;
}

bool Sender::write_eager(const Contents& contents) noexcept {
  if (!contents.labelled()) return write_eager(contents.tag, contents.payload);
  const LabelFields label = contents.label();
  const std::size_t size = eager_size(contents);
  const auto head =
      make_head(FrameKind::eager_labelled, contents.tag.value(), size, contents.tag.channel());
  const std::array first{bytes_of(label), contents.header, contents.payload};
  if (contents.more.empty()) [[likely]] {
    if (!wire_.try_send_parts(head, first)) return false;
  } else {
    std::array<Part, most_parts> parts;
    const auto end =
        std::ranges::copy(contents.more, std::ranges::copy(first, parts.begin()).out).out;
    if (!wire_.try_send_parts(head, {parts.begin(), end})) return false;
  }
  credit_ -= cost_of(size);
  bytes_sent_ += contents.size;
  ++next_number_;
  return true;
}

bool Sender::announce(Outgoing& message) noexcept {
  const Contents& contents = message.contents_;
  const std::uint64_t cost = announcements_for(contents.header.size());
  if (announcements_ < cost) return false;
  const bool movable = mover_ != nullptr && contents.more.empty() && contents.pieces.empty();
  const auto pooled = movable && contents.storage != nullptr
                          ? SharedPool::offer(*contents.storage, contents.payload)
                          : std::nullopt;
  const auto offer = movable && !pooled ? mover_->offer(contents.payload) : std::nullopt;
  message.pooled_ = pooled.has_value();
  Announcement body{contents.size, 0, offer.value_or(Offer{})};
  if (message.kind_ == Outgoing::Kind::synchronous) body.flags |= Announcement::synchronous;
  if (offer) body.flags |= Announcement::offered;
  if (pooled) body.flags |= Announcement::pooled;
  const LabelFields label = contents.label();
  const Part place = pooled ? bytes_of(*pooled) : Part();
  const auto head = make_head(FrameKind::announce, contents.tag.value(),
                              sizeof body + place.size() + sizeof label + contents.header.size(),
                              contents.tag.channel());
  const std::array parts{bytes_of(body), place, bytes_of(label), contents.header};
  if (!wire_.try_send_parts(head, parts)) {
    if (offer) mover_->release(*offer);
    reclaim(message);
    return false;
  }
  announcements_ -= cost;
  bytes_sent_ += contents.size;
  message.offer_ = offer;
  message.number_ = next_number_++;
  message.stage_ = Outgoing::Stage::waiting;
  announced_.push_back(message);
  announced_by_number_.emplace(message.number_, &message);
  return true;
}

bool Sender::write_chunk(Outgoing& message) noexcept {
  Contents rest = message.contents_;
  const std::size_t limit = std::min(rest.size, wire_.link().chunk_size());
  std::array<Part, most_parts> parts;
  std::size_t count = 0;
  std::size_t size = 0;
  while (size < limit && count < parts.size()) {
    if (rest.payload.empty()) {
      rest.payload = rest.more.front();
      rest.more = rest.more.subspan(1);
    }
    const Part part = parts[count++] =
        rest.payload.first(std::min(rest.payload.size(), limit - size));
    rest.payload = rest.payload.subspan(part.size());
    size += part.size();
  }
  const auto head = make_head(FrameKind::chunk, message.number_, size);
  if (!wire_.try_send_parts(head, std::span(parts).first(count))) return false;
  rest.size -= size;
  message.contents_ = rest;
  return true;
}

// A payload that waits for a stream, or for the receiver's copy, holds no other back.
void Sender::advance_feeds() noexcept {
  constexpr std::size_t most_staging = 2;
  std::size_t staging = 0;
  for (const Outgoing* each = feeding_.front(); each != nullptr; each = feeding_.after(*each))
    staging += each->feed_->is_staging() ? 1U : 0U;
  std::size_t allowance = slice;
  for (Outgoing* next = feeding_.front(); next != nullptr;) {
    Outgoing& message = *std::exchange(next, feeding_.after(*next));
    Feed& feed = *message.feed_;
    const bool was_staging = feed.is_staging();
    const auto sent = feed.advance(allowance, was_staging || staging < most_staging);
    if (!was_staging && feed.is_staging()) ++staging;
    if (was_staging && !feed.is_staging()) host_.request_turn();
    if (sent && *sent) {
      finish(message, {});
    } else if (!sent) {
      feed.has_begun() ? host_.gpu().fail(sent.error()) : cancel(message, sent.error());
    }
  }
  if (allowance == 0) host_.request_turn();
}

void Sender::send_chunks() noexcept {
  if (!feeding_.empty()) advance_feeds();
  std::size_t streamed_in_turn = 0;
  while (Outgoing* message = streaming_.front()) {
    if (streamed_in_turn >= slice) return host_.request_turn();
    const std::uint64_t& left = message->contents_.size;
    const std::uint64_t before = left;
    if (!write_chunk(*message)) return;
    streamed_in_turn += before - left;
    streamed_in_slice_ += before - left;
    if (left == 0) {
      streamed_in_slice_ = 0;
      // The receiver may still be reading a payload that this side has helped with.
      message->stage_ == Outgoing::Stage::helping ? announced_.push_back(*message)
                                                  : finish(*message, {});
    } else if (streamed_in_slice_ >= slice) {
      streamed_in_slice_ = 0;
      streaming_.push_back(*message);
    }
  }
}

// Null for a message that was revoked while the peer's answer was on its way.
Outgoing* Sender::take_announced(std::uint64_t number) noexcept {
  const auto node = announced_by_number_.extract(number);
  if (node.empty()) return nullptr;
  Outgoing* message = node.mapped();
  if (message->offer_) mover_->release(*message->offer_);
  return message;
}

// False if the peer has taken the buffer out of the pool.
bool Sender::reclaim(Outgoing& message) noexcept {
  if (message.pooled_ && !SharedPool::withdraw(*message.contents_.storage)) return false;
  message.pooled_ = false;
  return true;
}

// A buffer that the peer has taken cannot be given back, so its send is done whatever else
// happened.
void Sender::finish(Outgoing& outgoing, const Result<void>& outcome) noexcept {
  outgoing.unlink();
  outgoing.feed_.reset();
  outgoing.finish(reclaim(outgoing) ? outcome : Result<void>());
}

bool Sender::on_fetch(std::uint64_t number, Part body) noexcept {
  std::uint64_t length = 0;
  Destined destined;
  if (!take_fields(body, length) || (!body.empty() && !take_fields(body, destined.key)) ||
      (!body.empty() && !read_body(body, destined.reach.emplace())) ||
      (destined.key.exists() && wire_.link().one_sided() == nullptr))
    return false;
  Outgoing* message = take_announced(number);
  if (message == nullptr) return number < next_number_;
  Contents& contents = message->contents_;
  if ((length != contents.size && length != 0) || message->stage_ == Outgoing::Stage::helping ||
      !reclaim(*message))
    return false;
  contents.size = length;
  message->stage_ = Outgoing::Stage::streaming;
  if (length > 0 && (!contents.pieces.empty() || destined.key.exists()))
    message->feed_ = std::make_unique<Feed>(wire_, host_, number, contents.slices(), destined);
  (message->feed_ ? feeding_ : streaming_).push_back(*message);
  host_.request_turn();
  return true;
}

bool Sender::on_copied(std::uint64_t number, bool success) noexcept {
  Outgoing* message = feeding_.front();
  while (message != nullptr && message->number_ != number) message = feeding_.after(*message);
  host_.request_turn();
  return message != nullptr && message->feed_->on_copied(success);
}

bool Sender::on_help(std::uint64_t number) noexcept {
  const auto found = announced_by_number_.find(number);
  if (found == announced_by_number_.end()) return false;
  Outgoing& message = *found->second;
  if (!message.offer_ || message.stage_ != Outgoing::Stage::waiting) return false;
  message.stage_ = Outgoing::Stage::helping;
  streaming_.push_back(message);
  host_.request_turn();
  return true;
}

bool Sender::on_taken(std::uint64_t number) noexcept {
  Outgoing* message = take_announced(number);
  if (message == nullptr || (!message->offer_ && !message->pooled_)) return false;
  finish(*message, {});
  return true;
}

bool Sender::on_decline(std::uint64_t number, const Error& refusal) noexcept {
  Outgoing* message = take_announced(number);
  if (message == nullptr) return number < next_number_;
  first_declined_ = std::min(first_declined_, number);
  refusal_ = refusal;
  finish(*message, refusal);
  return true;
}

bool Sender::on_reject(std::uint64_t number, const Error& reason) noexcept {
  Outgoing* message = take_announced(number);
  if (message == nullptr) return number < next_number_;
  --owed_;
  message->rejected_ = true;
  finish(*message, reason);
  return true;
}

bool Sender::on_ack(std::uint64_t flush_count, const Ack& ack) noexcept {
  if (flush_count > flush_count_ || ack.settled > next_number_ || ack.arrived > next_number_)
    return false;
  ack_ = ack;
  while (Outgoing* flush = flushes_.front()) {
    if (flush->flush_count_ > flush_count || flush->number_ > ack.settled) break;
    finish(*flush,
           refusal_ && first_declined_ < flush->number_ ? Result<void>(*refusal_) : Result<void>());
  }
  if (close_sent_) host_.request_turn();
  return true;
}

void Sender::on_credit(const Credit& credit) noexcept {
  credit_ += credit.bytes;
  announcements_ += credit.announcements;
  peer_budget_full_ = credit.budget_full != 0;
  if (!queue_.empty()) host_.request_turn();
}

void Sender::end(const Error& ending) noexcept {
  announced_by_number_.clear();
  stalled_since_.reset();
  // The peer's acknowledgement can come before the adapter's own word that it has written.
  for (Outgoing* next = feeding_.front(); next != nullptr;) {
    Outgoing& message = *std::exchange(next, feeding_.after(*next));
    if (message.number_ < ack_.settled) finish(message, {});
  }
  for (List<Outgoing>* list : {&streaming_, &feeding_, &announced_, &queue_, &flushes_}) {
    while (Outgoing* outgoing = list->front()) finish(*outgoing, ending);
  }
}

}  // namespace ferry::detail
