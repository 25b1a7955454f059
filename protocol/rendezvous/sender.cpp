#include "protocol/rendezvous/sender.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

/// Lanes with messages take turns of this much credit.
constexpr std::uint64_t lane_turn = std::uint64_t{64} << 10;

}  // namespace

bool Sender::try_send_in_lane(const Contents& contents) noexcept {
  const std::size_t size = eager_size(contents);
  if (size > eager_limit_) return false;
  SendLane* lane = nullptr;
  if (queued_ != 0 || !lanes_.has_bytes(cost_of(size))) {
    lane = lanes_.find(contents.lane());
    if (lanes_.next_ready() != nullptr || (lane != nullptr && !lane->queue.empty()) ||
        is_behind(contents.lane(), last_serial_ + 1, contents.call != 0))
      return false;
  }
  const auto payer = lanes_.payer_of_bytes(lane, cost_of(size));
  if (!payer || !write_eager(contents, lane, *payer)) return false;
  confirmations_.on_sent(contents);
  return true;
}

void Sender::submit(Outgoing& outgoing) noexcept {
  outgoing.serial_ = ++last_serial_;
  if (outgoing.is_message()) {
    confirmations_.on_sent(outgoing.contents_);
    unfinished_.push_back(outgoing);
    SendLane& lane = *(outgoing.lane_ = &lanes_.get(outgoing.contents_.lane()));
    const bool first = lane.queue.empty();
    lane.queue.push_back(outgoing);
    ++queued_;
    if (outgoing.contents_.call != 0) lane.last_call = outgoing.serial_;
    // A call can take the messages before it past another lane.
    if (!first && (outgoing.contents_.call == 0 || lane.id.key() == 0)) return;
    lanes_.make_ready(lane);
  } else if (outgoing.kind_ == Outgoing::Kind::fence) {
    outgoing.number_ = accesses_.issued();
    accesses_.fence();
    fences_.push_back(outgoing);
    ++queued_;
  } else {
    outgoing.number_ = accesses_.issued();
    outgoing.refusal_ = peer_is_closing_;
    flushes_.push_back(outgoing);
    fetch_is_urgent_ |= !announced_.empty();
  }
  send_queue();
  // So that the stall is timed.
  if (lanes_.any_stalled() && !stalled_since_) host_.request_turn();
}

void Sender::cancel(Outgoing& outgoing, const Error& reason) noexcept {
  if (!outgoing.is_message()) {
    finish(outgoing, reason);
    return host_.request_turn();
  }
  if (outgoing.stage_ >= Outgoing::Stage::helping) {
    if (!outgoing.feed_ || outgoing.feed_->has_begun()) return;
  } else if (outgoing.stage_ == Outgoing::Stage::waiting) {
    if (!reclaim(outgoing) || (outgoing.offer_ && !mover_->withdraw(*outgoing.offer_))) return;
  }
  withdraw(outgoing, reason);
}

void Sender::give_up(Outgoing& message, const Error& reason) noexcept {
  if (!message.is_message() || message.feed_ || message.to_gpu_) return;
  if (message.stage_ == Outgoing::Stage::streaming) return withdraw(message, reason);
  if (!reclaim(message)) {
    // The peer has the buffer, and only its word of that is missing.
    take_announced(message.number_);
    return finish(message, {});
  }
  if (has_lanes_ && message.offer_ && mover_->withdraw_claimed(*message.offer_))
    withdraw(message, reason);
}

void Sender::withdraw(Outgoing& message, const Error& reason) noexcept {
  if (message.stage_ != Outgoing::Stage::queued) {
    take_announced(message.number_);
    wire_.send_control(FrameKind::revoke, message.number_);
  }
  confirmations_.on_withdrawn(message.contents_);
  finish(message, reason);
  host_.request_turn();
}

void Sender::close() noexcept {
  closing_ = true;
  send_queue();
}

void Sender::advance(TimePoint now) noexcept {
  time_stall(now);
  lanes_.return_idle_credit(now, next_number_);
}

void Sender::send_queue() noexcept {
  while (Outgoing* fence = fences_.front()) {
    if (!accesses_.finished_below(fence->number_)) break;
    finish(*fence, {});
  }
  // Also before the lanes, or later messages that keep the link full would hold a flush back.
  if (!flushes_.empty() && !send_flushes()) return;
  while (SendLane* lane = lanes_.next_ready()) {
    if ((owes_turn_to_bulk() && lanes_.next_streaming() != nullptr) || !take_turn(*lane)) return;
  }
  if (!flushes_.empty() && !send_flushes()) return;
  if (!closing_ || close_sent_ || queued_ != 0 || !accesses_.finished_below(accesses_.issued()))
    return;
  // The peer may be gone before it would read a flush frame that came behind the close.
  if (!flushes_.empty() && !send_flush_frame()) return;
  while (Outgoing* flush = flushes_.front()) await_ack(*flush, next_number_);
  close_sent_ = wire_.try_send(make_head(FrameKind::close, 0));
}

// False if the link is full. A lane that has sent anything goes to the back before it finds that it
// has no credit, so the next credit is another's first.
bool Sender::take_turn(SendLane& lane) noexcept {
  std::uint64_t spent = 0;
  Obstacle obstacle = Obstacle::none;
  while (spent < lane_turn) {
    Outgoing& message = *lane.queue.front();
    const bool last = lane.queue.after(message) == nullptr;
    const std::uint64_t cost = cost_of(std::min(message.contents_.size, lane_turn));
    const bool is_small = message.contents_.size <= eager_limit_;
    obstacle = start(lane, message);
    if (obstacle != Obstacle::none) break;
    spent += cost;
    spent_since_bulk_ += is_small ? cost : 0;
    // With its last message, the lane may be gone.
    if (last) return true;
  }
  if (spent > 0) {
    lanes_.make_ready(lane, true);
  } else if (obstacle == Obstacle::no_credit) {
    lanes_.stall(lane);
    // They may be allowed past a lane that has no credit.
    lanes_.retry_those_behind();
  } else if (obstacle == Obstacle::behind) {
    lanes_.put_behind(lane);
  }
  return obstacle != Obstacle::link_full;
}

bool Sender::is_behind(LaneId lane, std::uint64_t serial, bool has_call) const noexcept {
  return (!fences_.empty() && fences_.front()->serial_ < serial) ||
         lanes_.is_behind_another(lane, serial, has_call);
}

// Unless the receiver has said that it is full, more bytes are on their way.
Sender::Obstacle Sender::start(SendLane& lane, Outgoing& message) noexcept {
  if (is_behind(lane.id, message.serial_, lane.has_call())) return Obstacle::behind;
  const Contents& contents = message.contents_;
  const std::size_t size = eager_size(contents);
  if (message.kind_ == Outgoing::Kind::message && size <= eager_limit_) {
    if (const auto payer = lanes_.payer_of_bytes(&lane, cost_of(size))) {
      if (!write_eager(contents, &lane, *payer)) return Obstacle::link_full;
      finish(message, {});
      return Obstacle::none;
    }
    if (lanes_.peer_says(Credit::full)) lanes_.ask_for_credit(lane);
    if (!lanes_.is_full(lane)) return Obstacle::no_credit;
  }
  const std::uint64_t push_cost = cost_of(contents.size + contents.header.size());
  auto payer = may_push(message) ? lanes_.payer_of_bytes(&lane, push_cost) : std::nullopt;
  const bool pushed = payer.has_value();
  if (!pushed && may_push(message) && peer_is_full()) lanes_.ask_for_credit(lane);
  const std::uint64_t count = announcements_for(contents.header.size());
  if (!pushed) payer = lanes_.payer_of_announcements(lane, count);
  if (!payer) {
    lanes_.ask_for_credit(lane);
    return Obstacle::no_credit;
  }
  if (!announce(message, *payer, pushed)) return Obstacle::link_full;
  if (pushed) {
    lanes_.spend_bytes(&lane, *payer, push_cost);
    stream(message, Outgoing::Stage::streaming);
    return Obstacle::none;
  }
  lanes_.spend_announcements(lane, *payer, count);
  leave_list(message);
  message.stage_ = Outgoing::Stage::waiting;
  announced_.push_back(message);
  announced_by_number_.emplace(message.number_, &message);
  fetch_is_urgent_ |= !flushes_.empty() && message.serial_ < flushes_.back()->serial_;
  return Obstacle::none;
}

bool Sender::write_eager(const Contents& contents, SendLane* lane, Payer payer) noexcept {
  const std::size_t size = eager_size(contents);
  if (!contents.labelled()) {
    if (!wire_.try_send(paid_by(payer, eager_head(contents.tag, size)), contents.payload))
      return false;
  } else {
    const LabelFields label = contents.label();
    const auto head = paid_by(payer, make_head(FrameKind::eager_labelled, contents.tag.value(),
                                               size, contents.tag.channel()));
    const std::array first{bytes_of(label), contents.header, contents.payload};
    if (contents.more.empty()) [[likely]] {
      if (!wire_.try_send_parts(head, first)) return false;
    } else {
      std::array<Part, most_parts> parts;
      const auto end =
          std::ranges::copy(contents.more, std::ranges::copy(first, parts.begin()).out).out;
      if (!wire_.try_send_parts(head, {parts.begin(), end})) return false;
    }
  }
  lanes_.spend_bytes(lane, payer, cost_of(size));
  bytes_sent_ += contents.size;
  ++next_number_;
  return true;
}

// On a long path, a payload within the credit follows its announcement without being asked for.
bool Sender::may_push(const Outgoing& message) const noexcept {
  const Contents& contents = message.contents_;
  return contents.size > 0 && contents.size <= lanes_.push_limit() &&
         message.kind_ == Outgoing::Kind::message && contents.pieces.empty() &&
         (Spaces::of(contents.tag) != Space::active || !lanes_.peer_says(Credit::probes_first));
}

bool Sender::announce(Outgoing& message, Payer payer, bool pushed) noexcept {
  const Contents& contents = message.contents_;
  const bool movable =
      mover_ != nullptr && !pushed && contents.more.empty() && contents.pieces.empty();
  const auto pooled = movable && contents.storage != nullptr
                          ? SharedPool::offer(*contents.storage, contents.payload)
                          : std::nullopt;
  const auto offer = movable && !pooled ? mover_->offer(contents.payload) : std::nullopt;
  message.pooled_ = pooled.has_value();
  Announcement body{contents.size, 0, offer.value_or(Offer{})};
  if (message.kind_ == Outgoing::Kind::synchronous) body.flags |= Announcement::synchronous;
  if (offer) body.flags |= Announcement::offered;
  if (pooled) body.flags |= Announcement::pooled;
  if (pushed) body.flags |= Announcement::pushed;
  const LabelFields label = contents.label();
  const Part place = pooled ? bytes_of(*pooled) : Part();
  const auto head = make_head(FrameKind::announce, contents.tag.value(),
                              sizeof body + place.size() + sizeof label + contents.header.size(),
                              contents.tag.channel());
  const std::array parts{bytes_of(body), place, bytes_of(label), contents.header};
  if (!wire_.try_send_parts(paid_by(payer, head), parts)) {
    if (offer) mover_->release(*offer);
    reclaim(message);
    return false;
  }
  bytes_sent_ += contents.size;
  message.offer_ = offer;
  message.number_ = next_number_++;
  last_announced_serial_ = std::max(last_announced_serial_, message.serial_);
  return true;
}

void Sender::stream(Outgoing& message, Outgoing::Stage stage) noexcept {
  leave_list(message);
  message.stage_ = stage;
  message.lane_ = &lanes_.get(message.contents_.lane());
  message.lane_->streaming.push_back(message);
  lanes_.make_streaming(*message.lane_);
  host_.request_turn();
}

// A flush is a frame behind the messages before it, and an ack that says they are settled. If later
// messages of other lanes were announced first, the ack may never say that. The frame then waits
// until the earlier ones have finished, and another ahead of it has the peer fetch them without
// their grace. False if the link is full.
bool Sender::send_flushes() noexcept {
  while (Outgoing* flush = flushes_.front()) {
    const Outgoing* oldest = unfinished_.front();
    const bool is_last = queued_ == 0 && last_announced_serial_ < flush->serial_;
    if (!accesses_.finished_below(flush->number_) ||
        (!is_last && oldest != nullptr && oldest->serial_ < flush->serial_))
      break;
    if (!send_flush_frame()) return false;
    await_ack(*flush, is_last || announced_.empty() ? next_number_ : announced_.front()->number_);
  }
  return !fetch_is_urgent_ || send_flush_frame();
}

bool Sender::send_flush_frame() noexcept {
  if (!wire_.try_send(make_head(FrameKind::flush, flush_count_ + 1))) return false;
  ++flush_count_;
  fetch_is_urgent_ = false;
  return true;
}

void Sender::await_ack(Outgoing& flush, std::uint64_t covers) noexcept {
  flush.flush_count_ = flush_count_;
  flush.number_ = covers;
  flush.stage_ = Outgoing::Stage::waiting;
  flushes_sent_.push_back(flush);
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
  message.progress_ += size;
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
    RendezvousSend& feed = *message.feed_;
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

// Lanes take turns by the chunk, and the messages of a lane by the slice.
void Sender::send_chunks() noexcept {
  if (!feeding_.empty()) advance_feeds();
  if (lanes_.next_streaming() == nullptr) spent_since_bulk_ = 0;
  std::size_t streamed_in_turn = 0;
  while (SendLane* lane = lanes_.next_streaming()) {
    if (streamed_in_turn >= slice) return host_.request_turn();
    Outgoing& message = *lane->streaming.front();
    const std::uint64_t& left = message.contents_.size;
    const std::uint64_t before = left;
    if (!write_chunk(message)) return;
    spent_since_bulk_ = 0;
    streamed_in_turn += before - left;
    lane->streamed_in_slice += before - left;
    lanes_.make_streaming(*lane, true);
    if (left > 0 && lane->streamed_in_slice < slice) continue;
    lane->streamed_in_slice = 0;
    if (left > 0) {
      lane->streaming.push_back(message);
    } else if (message.stage_ == Outgoing::Stage::helping) {
      // The receiver may still be reading a payload that this side has helped with.
      leave_list(message);
      announced_.push_back(message);
    } else {
      finish(message, {});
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

void Sender::leave_list(Outgoing& outgoing) noexcept {
  List<Outgoing>::remove(outgoing);
  const bool queued = outgoing.stage_ == Outgoing::Stage::queued;
  if (queued && outgoing.kind_ != Outgoing::Kind::flush) {
    --queued_;
    lanes_.retry_those_behind();
  }
  SendLane* lane = std::exchange(outgoing.lane_, nullptr);
  if (lane == nullptr) return;
  // The message behind it may need less credit.
  if (queued && !lane->queue.empty() && lanes_.next_ready() != lane) lanes_.make_ready(*lane);
  lanes_.tidy(*lane);
}

// A buffer that the peer has taken cannot be given back, so its send is done whatever else
// happened.
void Sender::finish(Outgoing& outgoing, const Result<void>& outcome) noexcept {
  leave_list(outgoing);
  List<Outgoing, Sender>::remove(outgoing);
  outgoing.feed_.reset();
  if (outgoing.stage_ != Outgoing::Stage::queued && !flushes_.empty()) host_.request_turn();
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
  message->to_gpu_ = destined.reach.has_value();
  if (length == 0 || (contents.pieces.empty() && !destined.key.exists())) {
    stream(*message, Outgoing::Stage::streaming);
    return true;
  }
  message->stage_ = Outgoing::Stage::streaming;
  message->feed_ =
      std::make_unique<RendezvousSend>(wire_, host_, number, contents.slices(), destined);
  feeding_.push_back(*message);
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
  if (found == announced_by_number_.end()) return number < next_number_;
  Outgoing& message = *found->second;
  if (!message.offer_ || message.stage_ != Outgoing::Stage::waiting) return false;
  stream(message, Outgoing::Stage::helping);
  return true;
}

bool Sender::on_taken(std::uint64_t number) noexcept {
  const auto found = announced_by_number_.find(number);
  if (found == announced_by_number_.end()) return number < next_number_;
  if (!found->second->offer_ && !found->second->pooled_) return false;
  finish(*take_announced(number), {});
  return true;
}

// The flushes behind a message that was not taken fail with it. Later ones do not, because the send
// has told its owner. A rejection is the peer's answer, and no failure of the flush.
bool Sender::on_decline(std::uint64_t number, Refusal refusal, const Error& reason) noexcept {
  Outgoing* message = take_announced(number);
  if (message == nullptr) return number < next_number_;
  if (refusal == Refusal::closing) peer_is_closing_ = reason;
  if (refusal == Refusal::rejected) {
    confirmations_.on_withdrawn(message->contents_);
    message->rejected_ = true;
  }
  for (List<Outgoing>* list : {&flushes_, &flushes_sent_}) {
    for (Outgoing* flush = list->front(); flush != nullptr && refusal != Refusal::rejected;
         flush = list->after(*flush)) {
      if (flush->serial_ > message->serial_) flush->refusal_ = reason;
    }
  }
  finish(*message, reason);
  return true;
}

bool Sender::on_ack(std::uint64_t flush_count, const Ack& ack) noexcept {
  if (flush_count > flush_count_ || ack.settled > next_number_ || ack.arrived > next_number_)
    return false;
  ack_ = ack;
  confirmations_.on_arrived(ack.arrived);
  while (Outgoing* flush = flushes_sent_.front()) {
    if (flush->flush_count_ > flush_count || flush->number_ > ack.settled) break;
    finish(*flush, flush->refusal_ ? Result<void>(*flush->refusal_) : Result<void>());
  }
  if (close_sent_) host_.request_turn();
  return true;
}

void Sender::on_credit(const Credit& credit, std::uint64_t push_limit) noexcept {
  lanes_.on_credit(credit, push_limit);
  if (queued_ != 0 || !flushes_.empty() || !flushes_sent_.empty() ||
      lanes_.deadline() == TimePoint::max())
    host_.request_turn();
}

void Sender::on_lane_credit(LaneId lane, const LaneCredit& credit) noexcept {
  lanes_.on_lane_credit(lane, credit);
  host_.request_turn();
}

void Sender::end(const Error& ending) noexcept {
  announced_by_number_.clear();
  stalled_since_.reset();
  // The peer's acknowledgement can come before the adapter's own word that it has written.
  for (Outgoing* next = feeding_.front(); next != nullptr;) {
    Outgoing& message = *std::exchange(next, feeding_.after(*next));
    if (message.number_ < ack_.settled) finish(message, {});
  }
  while (Outgoing* message = unfinished_.front()) finish(*message, ending);
  for (List<Outgoing>* list : {&fences_, &flushes_sent_, &flushes_}) {
    while (Outgoing* outgoing = list->front()) finish(*outgoing, ending);
  }
}

}  // namespace ferry::detail
