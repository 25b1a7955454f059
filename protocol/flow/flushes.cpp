#include "protocol/flow/flushes.hpp"

namespace ferry::detail {

void Flushes::add(Outgoing& flush) noexcept {
  flush.refusal_ = peer_is_closing_;
  unsent_.push_back(flush);
}

bool Flushes::send_frame() noexcept {
  if (!wire_.try_send(make_head(FrameKind::flush, frames_sent_ + 1))) return false;
  ++frames_sent_;
  fetch_is_urgent_ = false;
  return true;
}

void Flushes::await_ack(Outgoing& flush, std::uint64_t covers) noexcept {
  flush.flush_count_ = frames_sent_;
  flush.number_ = covers;
  flush.stage_ = Outgoing::Stage::waiting;
  sent_.push_back(flush);
}

// The flushes that wait behind the message fail with it. Later ones do not, because the send has
// reported the failure by then. A rejection is the answer of the peer's application, and fails
// none.
void Flushes::on_declined(const Outgoing& message, Refusal refusal, const Error& reason) noexcept {
  if (refusal == Refusal::rejected) return;
  if (refusal == Refusal::closing) peer_is_closing_ = reason;
  for (List<Outgoing>* list : {&unsent_, &sent_}) {
    for (Outgoing* flush = list->front(); flush != nullptr; flush = list->after(*flush)) {
      if (flush->serial_ > message.serial_) flush->refusal_ = reason;
    }
  }
}

bool Flushes::on_ack(std::uint64_t flush_count, std::uint64_t settled) noexcept {
  if (flush_count > frames_sent_) return false;
  while (Outgoing* flush = sent_.front()) {
    if (flush->flush_count_ > flush_count || flush->number_ > settled) break;
    finish(*flush, flush->refusal_ ? Result<void>(*flush->refusal_) : Result<void>());
  }
  return true;
}

void Flushes::finish(Outgoing& flush, const Result<void>& outcome) noexcept {
  List<Outgoing>::remove(flush);
  if (!unsent_.empty()) wire_.request_turn();
  flush.finish(outcome);
}

void Flushes::end(const Error& ending) noexcept {
  sent_.append(unsent_);
  while (Outgoing* flush = sent_.front()) finish(*flush, ending);
}

}  // namespace ferry::detail
