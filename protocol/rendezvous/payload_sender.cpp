#include "protocol/rendezvous/payload_sender.hpp"

#include <algorithm>

namespace ferry::detail {

OfferDescriptor PayloadSender::offer(Outgoing& message) noexcept {
  const Contents& contents = message.contents_;
  OfferDescriptor descriptor;
  if (contents.more.empty() && contents.pieces.empty())
    message.offer_ = movers_.offer(contents.payload, contents.storage, descriptor);
  return descriptor;
}

void PayloadSender::take_offer_back(Outgoing& message) noexcept {
  if (const auto offer = std::move(message.offer_)) static_cast<void>(offer->withdraw());
}

void PayloadSender::await_receiver(Outgoing& message) noexcept {
  count_announcement(message);
  message.stage_ = Outgoing::Stage::waiting;
  waiting_.push_back(message);
  unanswered_.emplace(message.number_, &message);
}

void PayloadSender::stream_unasked(Outgoing& message) noexcept {
  count_announcement(message);
  stream(message, Outgoing::Stage::streaming);
}

// Small messages that went while there was no payload say nothing about those to come.
void PayloadSender::count_announcement(const Outgoing& message) noexcept {
  if (unanswered_.empty() && lanes_.next_streaming() == nullptr) {
    messages_sent_ = message.number_;
    announced_ = 0;
  }
  ++announced_;
}

void PayloadSender::cancel(Outgoing& message, const Error& reason) noexcept {
  const auto& sending = message.rendezvous_;
  const bool in_time = message.stage_ == Outgoing::Stage::waiting
                           ? !message.offer_ || message.offer_->withdraw()
                           : sending && !sending->has_begun() && sending->can_stop();
  if (in_time) owner_.withdraw(message, reason);
}

void PayloadSender::give_up(Outgoing& message, const Error& reason, bool peer_commits) noexcept {
  if (message.target_is_on_device_ || (message.rendezvous_ && !message.rendezvous_->can_stop()))
    return;
  if (message.stage_ == Outgoing::Stage::streaming) return owner_.withdraw(message, reason);
  if (!message.offer_) return;
  // The peer has the buffer, and only its `taken` is missing.
  if (!message.offer_->reclaim()) return owner_.finish(message, {});
  if (peer_commits && message.offer_->interrupt()) owner_.withdraw(message, reason);
}

bool PayloadSender::forget(Outgoing& message) noexcept {
  unanswered_.erase(message.number_);
  leave_lane(message);
  message.rendezvous_.reset();
  message.chunks_.reset();
  const auto offer = std::move(message.offer_);
  return !offer || offer->reclaim();
}

Outgoing* PayloadSender::find_unanswered(std::uint64_t number) const noexcept {
  const auto found = unanswered_.find(number);
  return found != unanswered_.end() ? found->second : nullptr;
}

bool PayloadSender::on_fetch(Outgoing& message, std::uint64_t length,
                             TargetDescriptor target) noexcept {
  Contents& contents = message.contents_;
  if ((length != contents.size && length != 0) || message.stage_ == Outgoing::Stage::helping ||
      (message.offer_ && !message.offer_->reclaim()))
    return false;
  unanswered_.erase(message.number_);
  message.offer_.reset();
  message.target_is_on_device_ = target.is_on_device();
  if (length == 0) {
    contents.payload = {};
    contents.more = {};
  }
  // Many small parts are best gathered into chunks.
  const auto is_large = [](Part part) { return part.size() >= TargetDescriptor::smallest_spread; };
  if (!is_large(contents.payload) && std::ranges::none_of(contents.more, is_large))
    target.rails = 0;
  if (length == 0 || (contents.pieces.empty() && !movers_.can_write(message.number_, target))) {
    stream(message, Outgoing::Stage::streaming);
    return true;
  }
  message.stage_ = Outgoing::Stage::streaming;
  message.rendezvous_ =
      std::make_unique<RendezvousSend>(wire_, movers_, message.number_, contents.slices(), target);
  rendezvous_.push_back(message);
  wire_.request_turn();
  return true;
}

bool PayloadSender::on_help(Outgoing& message) noexcept {
  if (!message.offer_ || !message.offer_->allows_help() ||
      message.stage_ != Outgoing::Stage::waiting)
    return false;
  stream(message, Outgoing::Stage::helping);
  return true;
}

bool PayloadSender::on_taken(Outgoing& message) noexcept {
  if (!message.offer_) return false;
  owner_.finish(message, {});
  return true;
}

bool PayloadSender::on_copied(std::uint64_t number, bool success) noexcept {
  Outgoing* message = rendezvous_.front();
  while (message != nullptr && message->number_ != number) message = rendezvous_.after(*message);
  wire_.request_turn();
  return message != nullptr && message->rendezvous_->on_copied(success);
}

void PayloadSender::stream(Outgoing& message, Outgoing::Stage stage) noexcept {
  const Contents& contents = message.contents_;
  message.stage_ = stage;
  message.chunks_ = movers_.stream(message.number_, contents.payload, contents.more);
  message.lane_ = &lanes_.get(contents.lane());
  message.lane_->streaming.push_back(message);
  lanes_.make_streaming(*message.lane_);
  wire_.request_turn();
}

void PayloadSender::leave_lane(Outgoing& message) noexcept {
  List<Outgoing>::remove(message);
  if (SendLane* lane = std::exchange(message.lane_, nullptr)) lanes_.tidy(*lane);
}

void PayloadSender::advance(TimePoint now, std::uint64_t messages_sent) noexcept {
  if (!rendezvous_.empty()) advance_rendezvous();
  const std::uint64_t sent = messages_sent - std::exchange(messages_sent_, messages_sent);
  // One small message for each large one is likely to be its header, which pacing would not speed.
  const bool any_small = sent > 2 * std::exchange(announced_, 0);
  if (lanes_.next_streaming() != nullptr) {
    // Only on a long path may payloads be pushed, and there a short queue would gain little.
    pacer_.begin_turn(now, any_small && lanes_.push_limit() == 0);
    advance_streams();
  } else {
    spent_since_chunk_ = 0;
  }
  if (lanes_.next_streaming() == nullptr) pacer_.on_idle();
}

// Every payload is advanced, so that one which waits for a device or the receiver blocks no other.
void PayloadSender::advance_rendezvous() noexcept {
  std::size_t allowance = slice;
  for (Outgoing* next = rendezvous_.front(); next != nullptr;) {
    Outgoing& message = *std::exchange(next, rendezvous_.after(*next));
    RendezvousSend& sending = *message.rendezvous_;
    const auto sent = sending.advance(allowance);
    message.progress_ = sending.progress();
    if (sent && *sent) {
      owner_.finish(message, {});
    } else if (!sent) {
      sending.has_begun() ? wire_.fail(sent.error()) : owner_.withdraw(message, sent.error());
    }
  }
  if (allowance == 0) wire_.request_turn();
}

// Lanes take turns by the chunk, and the messages of a lane by the slice.
void PayloadSender::advance_streams() noexcept {
  std::size_t streamed_in_turn = 0;
  while (SendLane* lane = lanes_.next_streaming()) {
    if (streamed_in_turn >= slice) return wire_.request_turn();
    Outgoing& message = *lane->streaming.front();
    std::size_t allowance = pacer_.admit();
    const bool done = *message.chunks_->advance(allowance) == Move::Step::done;
    const std::uint64_t size = message.chunks_->progress() - message.progress_;
    if (size == 0 && !done) return;
    pacer_.on_chunk(size);
    message.progress_ += size;
    spent_since_chunk_ = 0;
    streamed_in_turn += size;
    lane->streamed_in_slice += size;
    lanes_.make_streaming(*lane, true);
    if (!done && lane->streamed_in_slice < slice) continue;
    lane->streamed_in_slice = 0;
    if (!done) {
      lane->streaming.push_back(message);
    } else if (message.stage_ == Outgoing::Stage::helping) {
      // The receiver may still be reading a payload that this side has helped with.
      leave_lane(message);
      waiting_.push_back(message);
    } else {
      owner_.finish(message, {});
    }
  }
}

void PayloadSender::finish_settled(std::uint64_t settled) noexcept {
  for (Outgoing* next = rendezvous_.front(); next != nullptr;) {
    Outgoing& message = *std::exchange(next, rendezvous_.after(*next));
    if (message.number_ < settled) owner_.finish(message, {});
  }
}

}  // namespace ferry::detail
