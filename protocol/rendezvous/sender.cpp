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
    // A lane that has a call may be allowed past another, so it is looked at again.
    if (!first && (outgoing.contents_.call == 0 || lane.id.key() == 0)) return;
    lanes_.make_ready(lane);
  } else if (outgoing.kind_ == Outgoing::Kind::fence) {
    outgoing.number_ = accesses_.submitted();
    accesses_.fence();
    fences_.push_back(outgoing);
    ++queued_;
  } else {
    outgoing.number_ = accesses_.submitted();
    flushes_.add(outgoing);
    if (payloads_.oldest_waiting() != nullptr) flushes_.note_urgent_fetch();
  }
  send_queue();
  // So that the stall is timed.
  if (lanes_.any_stalled() && !stalled_since_) host_.request_turn();
}

void Sender::cancel(Outgoing& outgoing, const Error& reason) noexcept {
  if (!outgoing.is_message()) {
    outgoing.kind_ == Outgoing::Kind::flush ? flushes_.finish(outgoing, reason)
                                            : finish(outgoing, reason);
    return host_.request_turn();
  }
  outgoing.stage_ == Outgoing::Stage::queued ? withdraw(outgoing, reason)
                                             : payloads_.cancel(outgoing, reason);
}

void Sender::give_up(Outgoing& message, const Error& reason) noexcept {
  if (message.is_message()) payloads_.give_up(message, reason, has_lanes_);
}

void Sender::withdraw(Outgoing& message, const Error& reason) noexcept {
  if (message.stage_ != Outgoing::Stage::queued)
    wire_.send_control(FrameKind::revoke, message.number_);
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
  if (flushes_.first_unsent() != nullptr && !send_flushes()) return;
  while (SendLane* lane = lanes_.next_ready()) {
    if ((owes_turn_to_bulk() && lanes_.next_streaming() != nullptr) || !take_turn(*lane)) return;
  }
  if (flushes_.first_unsent() != nullptr && !send_flushes()) return;
  if (!closing_ || close_sent_ || queued_ != 0 || !accesses_.finished_below(accesses_.submitted()))
    return;
  // The peer may be gone before it would read a flush frame that came behind the close.
  if (flushes_.first_unsent() != nullptr && !flushes_.send_frame()) return;
  while (Outgoing* flush = flushes_.first_unsent()) flushes_.await_ack(*flush, next_number_);
  close_sent_ = wire_.try_send(make_head(FrameKind::close, 0));
}

// False if the link is full. A lane that has sent anything goes to the back of the ready lanes even
// if its credit has run out, so that another lane is first when more comes.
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
    if (is_small) payloads_.on_small_message(cost);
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

// A small message without credit waits for more, unless the receiver has said that its budget is
// full. Then it is announced like a large one.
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
    leave_queue(message);
    payloads_.stream_unasked(message);
    return Obstacle::none;
  }
  lanes_.spend_announcements(lane, *payer, count);
  leave_queue(message);
  payloads_.await_receiver(message);
  if (const Outgoing* flush = flushes_.last_unsent();
      flush != nullptr && message.serial_ < flush->serial_)
    flushes_.note_urgent_fetch();
  return Obstacle::none;
}

bool Sender::write_eager(const Contents& contents, SendLane* lane, Payer payer) noexcept {
  const std::size_t size = eager_size(contents);
  if (!contents.labelled()) {
    if (!wire_.try_send_message(paid_by(payer, eager_head(contents.tag, size)), contents.payload))
      return false;
  } else {
    const LabelFields label = contents.label();
    const auto head = paid_by(payer, make_head(FrameKind::eager_labelled, contents.tag.value(),
                                               size, contents.tag.channel()));
    if (contents.more.empty()) [[likely]] {
      if (!wire_.try_send_message(head, label, contents.header, contents.payload)) return false;
    } else {
      const std::array first{bytes_of(label), contents.header, contents.payload};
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
         !payloads_.wants_fetch(contents.size) &&
         (Spaces::of(contents.tag) != Space::active || !lanes_.peer_says(Credit::probes_first));
}

bool Sender::announce(Outgoing& message, Payer payer, bool pushed) noexcept {
  const Contents& contents = message.contents_;
  const OfferDescriptor offer = pushed ? OfferDescriptor() : payloads_.offer(message);
  Announcement body{contents.size, offer.flags, offer.words};
  if (message.kind_ == Outgoing::Kind::synchronous) body.flags |= Announcement::synchronous;
  if (pushed) body.flags |= Announcement::pushed;
  const LabelFields label = contents.label();
  const std::array parts{bytes_of(body), offer.tail(), bytes_of(label), contents.header};
  const std::size_t size = sizeof body + parts[1].size() + sizeof label + contents.header.size();
  const auto head =
      make_head(FrameKind::announce, contents.tag.value(), size, contents.tag.channel());
  if (!wire_.try_send_parts(paid_by(payer, head), parts)) {
    PayloadSender::take_offer_back(message);
    return false;
  }
  bytes_sent_ += contents.size;
  message.number_ = next_number_++;
  last_announced_serial_ = std::max(last_announced_serial_, message.serial_);
  return true;
}

// An ack names the first message that is not settled. If a message that came after a flush was
// announced before one that came before it, the ack may never get past the later one. The flush
// then stays unsent until the earlier messages have finished. False if the link is full.
bool Sender::send_flushes() noexcept {
  while (Outgoing* flush = flushes_.first_unsent()) {
    const Outgoing* oldest = unfinished_.front();
    const bool is_last = queued_ == 0 && last_announced_serial_ < flush->serial_;
    if (!accesses_.finished_below(flush->number_) ||
        (!is_last && oldest != nullptr && oldest->serial_ < flush->serial_))
      break;
    if (!flushes_.send_frame()) return false;
    const Outgoing* later = is_last ? nullptr : payloads_.oldest_waiting();
    flushes_.await_ack(*flush, later != nullptr ? later->number_ : next_number_);
  }
  return flushes_.send_urgent_frame();
}

void Sender::leave_queue(Outgoing& outgoing) noexcept {
  List<Outgoing>::remove(outgoing);
  --queued_;
  lanes_.retry_those_behind();
  SendLane* lane = std::exchange(outgoing.lane_, nullptr);
  if (lane == nullptr) return;
  // The message behind it may need less credit.
  if (!lane->queue.empty() && lanes_.next_ready() != lane) lanes_.make_ready(*lane);
  lanes_.tidy(*lane);
}

// For a message or a fence. A buffer that the peer has taken over cannot be given back, so its send
// has succeeded whatever else happened.
void Sender::finish(Outgoing& outgoing, const Result<void>& outcome) noexcept {
  const bool queued = outgoing.stage_ == Outgoing::Stage::queued;
  const bool taken_over = !queued && !payloads_.forget(outgoing);
  if (queued) leave_queue(outgoing);
  List<Outgoing, Sender>::remove(outgoing);
  if (!queued && flushes_.first_unsent() != nullptr) host_.request_turn();
  outgoing.finish(taken_over ? Result<void>() : outcome);
}

// An answer to a message that was revoked meanwhile is ignored.
bool Sender::on_fetch(std::uint64_t number, Part body) noexcept {
  std::uint64_t length = 0;
  TargetDescriptor target;
  if (!take_fields(body, length) || !target.read(body) || !movers_.is_valid(target)) return false;
  Outgoing* message = payloads_.find_unanswered(number);
  return message != nullptr ? payloads_.on_fetch(*message, length, target) : number < next_number_;
}

bool Sender::on_help(std::uint64_t number) noexcept {
  Outgoing* message = payloads_.find_unanswered(number);
  return message != nullptr ? payloads_.on_help(*message) : number < next_number_;
}

bool Sender::on_taken(std::uint64_t number) noexcept {
  Outgoing* message = payloads_.find_unanswered(number);
  return message != nullptr ? payloads_.on_taken(*message) : number < next_number_;
}

bool Sender::on_copied(std::uint64_t number, Part body) noexcept {
  std::uint8_t success = 0;
  return read_body(body, success) && payloads_.on_copied(number, success != 0);
}

bool Sender::on_decline(std::uint64_t number, Refusal refusal, const Error& reason) noexcept {
  Outgoing* message = payloads_.find_unanswered(number);
  if (message == nullptr) return number < next_number_;
  if (refusal == Refusal::rejected) {
    confirmations_.on_withdrawn(message->contents_);
    message->rejected_ = true;
  }
  flushes_.on_declined(*message, refusal, reason);
  finish(*message, reason);
  return true;
}

bool Sender::on_ack(std::uint64_t flush_count, const Ack& ack) noexcept {
  if (ack.settled > next_number_ || ack.arrived > next_number_ ||
      !flushes_.on_ack(flush_count, ack.settled))
    return false;
  ack_ = ack;
  confirmations_.on_arrived(ack.arrived);
  if (close_sent_) host_.request_turn();
  return true;
}

void Sender::on_credit(const Credit& credit, std::uint64_t push_limit) noexcept {
  lanes_.on_credit(credit, push_limit);
  if (queued_ != 0 || flushes_.first_unsent() != nullptr || flushes_.any_await_ack() ||
      lanes_.deadline() == TimePoint::max())
    host_.request_turn();
}

void Sender::on_lane_credit(LaneId lane, const LaneCredit& credit) noexcept {
  lanes_.on_lane_credit(lane, credit);
  host_.request_turn();
}

void Sender::end(const Error& ending) noexcept {
  stalled_since_.reset();
  payloads_.finish_settled(ack_.settled);
  while (Outgoing* message = unfinished_.front()) finish(*message, ending);
  while (Outgoing* fence = fences_.front()) finish(*fence, ending);
  flushes_.end(ending);
}

void Sender::time_stall(TimePoint now) noexcept {
  if (stalled_since_) stalled_ += now - *stalled_since_;
  stalled_since_ = lanes_.any_stalled() ? std::optional(now) : std::nullopt;
}

std::string_view Sender::state_of(const Outgoing& outgoing) const noexcept {
  const bool full = peer_is_full();
  if (!outgoing.is_message()) {
    return outgoing.stage_ == Outgoing::Stage::waiting   ? "waits for the peer to acknowledge"
           : !accesses_.finished_below(outgoing.number_) ? "waits for earlier remote accesses"
           : full ? "waits for earlier sends, and the peer's receive budget is full"
                  : "waits for earlier sends";
  }
  if (outgoing.rendezvous_)
    return "is sending its payload, or waits for the hardware that carries it";
  if (outgoing.stage_ != Outgoing::Stage::queued) {
    return outgoing.lane_ != nullptr ? "is sending its payload"
           : full ? "waits for the peer to receive it, because the peer's receive budget is full"
                  : "waits for the peer to receive it";
  }
  if (!fences_.empty() && fences_.front()->serial_ < outgoing.serial_)
    return "waits for earlier remote accesses";
  if (!lanes_.any_stalled()) return "waits for room on the link";
  return full ? "waits for credit, because the peer's receive budget is full"
              : "waits for credit, which the peer's worker gives when it runs";
}

void Sender::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.counters.messages_sent = next_number_;
  snapshot.counters.bytes_sent = bytes_sent_;
  snapshot.counters.stalled_on_credit = stalled_;
  unfinished_.for_each([&](const Outgoing& message) {
    ++snapshot.counters.unfinished_sends;
    snapshot.note("send", message.contents_.tag, state_of(message));
  });
  fences_.for_each([&](const Outgoing& fence) { snapshot.note("fence", state_of(fence)); });
  flushes_.for_each([&](const Outgoing& flush) { snapshot.note("flush", state_of(flush)); });
}

}  // namespace ferry::detail
