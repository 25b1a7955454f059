#include "actors/protocol/sender.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

/// Payloads take turns in slices of this size, and a turn of the loop sends at most one slice.
constexpr std::size_t slice = std::size_t{2} << 20;

}  // namespace

void Sender::submit(Outgoing& outgoing) noexcept {
  if (outgoing.kind_ != Outgoing::Kind::flush) ++owed_;
  const bool first = queue_.empty();
  queue_.push_back(outgoing);
  if (first) send_queue();
}

void Sender::cancel(Outgoing& outgoing, const Error& reason) noexcept {
  if (outgoing.stage_ == Outgoing::Stage::streaming) return;
  if (outgoing.kind_ != Outgoing::Kind::flush) {
    if (outgoing.stage_ == Outgoing::Stage::waiting) {
      if (outgoing.offer_ && !mover_->withdraw(*outgoing.offer_)) return;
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

void Sender::advance() noexcept {
  send_queue();
  send_chunks();
}

void Sender::send_queue() noexcept {
  while (Outgoing* next = queue_.front()) {
    if (!start(*next)) return;
  }
  if (closing_ && !close_sent_) close_sent_ = wire_.try_send(make_head(FrameKind::close, 0));
}

// False if it has to wait, for credit or for the link.
bool Sender::start(Outgoing& outgoing) noexcept {
  if (outgoing.kind_ == Outgoing::Kind::flush) {
    if (!wire_.try_send(make_head(FrameKind::flush, flush_count_ + 1))) return false;
    outgoing.flush_count_ = ++flush_count_;
    outgoing.number_ = next_number_;
    outgoing.stage_ = Outgoing::Stage::waiting;
    flushes_.push_back(outgoing);
    return true;
  }
  const std::size_t size = outgoing.payload_.size();
  if (outgoing.kind_ == Outgoing::Kind::synchronous || size > eager_limit_)
    return announce(outgoing);
  // Unless the receiver has said that it is full, more credit is on its way.
  if (!can_be_eager(size)) return peer_budget_full_ && announce(outgoing);
  if (!write_eager(outgoing.tag_, outgoing.payload_)) return false;
  finish(outgoing, {});
  return true;
}

bool Sender::announce(Outgoing& message) noexcept {
  if (announcements_ == 0) return false;
  const auto offer = mover_ != nullptr ? mover_->offer(message.payload_) : std::nullopt;
  Announcement body{message.payload_.size(), 0, offer.value_or(Offer{})};
  if (message.tag_.named()) body.flags |= Announcement::named;
  if (message.kind_ == Outgoing::Kind::synchronous) body.flags |= Announcement::synchronous;
  if (offer) body.flags |= Announcement::offered;
  const auto head =
      make_head(FrameKind::announce, message.tag_.value(), sizeof body, message.tag_.channel());
  if (!wire_.try_send(head, bytes_of(body))) {
    if (offer) mover_->release(*offer);
    return false;
  }
  --announcements_;
  message.offer_ = offer;
  message.number_ = next_number_++;
  message.stage_ = Outgoing::Stage::waiting;
  announced_.push_back(message);
  announced_by_number_.emplace(message.number_, &message);
  return true;
}

void Sender::send_chunks() noexcept {
  std::size_t streamed_in_turn = 0;
  while (Outgoing* message = streaming_.front()) {
    if (streamed_in_turn >= slice) return host_.request_turn();
    const auto chunk =
        message->payload_.first(std::min(message->payload_.size(), wire_.link().chunk_size()));
    if (!wire_.try_send(make_head(FrameKind::chunk, message->number_, chunk.size()), chunk)) return;
    message->payload_ = message->payload_.subspan(chunk.size());
    streamed_in_turn += chunk.size();
    streamed_in_slice_ += chunk.size();
    if (message->payload_.empty()) {
      streamed_in_slice_ = 0;
      finish(*message, {});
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

void Sender::finish(Outgoing& outgoing, const Result<void>& outcome) noexcept {
  outgoing.unlink();
  outgoing.finish(outcome);
}

bool Sender::on_fetch(std::uint64_t number, std::uint64_t length) noexcept {
  Outgoing* message = take_announced(number);
  if (message == nullptr) return number < next_number_;
  if (length > message->payload_.size()) return false;
  message->payload_ = message->payload_.first(length);
  message->stage_ = Outgoing::Stage::streaming;
  streaming_.push_back(*message);
  host_.request_turn();
  return true;
}

bool Sender::on_taken(std::uint64_t number) noexcept {
  Outgoing* message = take_announced(number);
  if (message == nullptr || !message->offer_) return false;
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
  for (List<Outgoing>* list : {&streaming_, &announced_, &queue_, &flushes_}) {
    while (Outgoing* outgoing = list->front()) finish(*outgoing, ending);
  }
}

}  // namespace ferry::detail
