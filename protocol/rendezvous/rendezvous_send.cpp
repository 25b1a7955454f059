#include "protocol/rendezvous/rendezvous_send.hpp"

namespace ferry::detail {

Result<bool> RendezvousSend::advance(std::size_t& allowance) {
  for (; index_ < pieces_.size(); ++index_) {
    const Slice& piece = pieces_[index_];
    FERRY_TRY(const bool sent, piece.bytes.empty() ? true : advance_piece(piece, allowance));
    if (!sent) return false;
    offset_ += piece.bytes.size();
    for (; sent_along_ > 0; --sent_along_) offset_ += pieces_[++index_].bytes.size();
    mover_ = nullptr;
  }
  if (!ends_with_chunk_) ends_with_chunk_ = wire_.try_send(make_head(FrameKind::chunk, number_));
  for (; !issued_.empty(); issued_.pop_back()) {
    FERRY_TRY(const Move::Step step, issued_.back()->advance(allowance));
    if (step != Move::Step::done) return false;
  }
  return ends_with_chunk_;
}

// True once the next piece may start.
Result<bool> RendezvousSend::advance_piece(const Slice& piece, std::size_t& allowance) {
  FERRY_TRY(const bool ready, mover_ != nullptr ? true : is_ready(piece, allowance));
  if (!ready) return false;
  while (true) {
    if (!send_) {
      PieceOrder order{number_, piece, offset_, target_};
      if (is_device_memory(piece)) order.following = std::span(pieces_).subspan(index_ + 1);
      send_ = movers_.send_piece(order, mover_);
    }
    FERRY_TRY(const Move::Step step, send_->advance(allowance));
    if (step == Move::Step::pending) return false;
    auto finished = std::move(send_);
    begun_ |= finished->has_begun();
    if (step == Move::Step::declined) continue;
    ends_with_chunk_ = finished->ends_with_chunk();
    sent_along_ = finished->later_pieces();
    if (step == Move::Step::issued) issued_.push_back(std::move(finished));
    return true;
  }
}

Result<bool> RendezvousSend::is_ready(const Slice& piece, std::size_t& allowance) {
  if (!is_device_memory(piece) || is_ready_) return true;
  if (!readiness_) {
    DeviceEvents events;
    for (const Slice& each : std::span(pieces_).subspan(index_))
      std::ranges::move(movers_.staging().events_of(each), std::back_inserter(events));
    readiness_ = movers_.staging().wait_for(std::move(events));
  }
  FERRY_TRY(const Move::Step step, readiness_->advance(allowance));
  return is_ready_ = step == Move::Step::done;
}

}  // namespace ferry::detail
