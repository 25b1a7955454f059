#include "protocol/rendezvous/rendezvous_send.hpp"

namespace ferry::detail {
namespace {

/// Below this, opening a handle costs more than the second copy that it would save.
constexpr std::size_t smallest_exported = std::size_t{16} << 10;

}  // namespace

Result<bool> RendezvousSend::advance(std::size_t& allowance, bool may_stage) {
  for (; !pieces_.empty(); next_piece()) {
    const Slice& piece = pieces_.front();
    FERRY_TRY(const bool prepared, stage_ >= Stage::to_send ? true : prepare(piece));
    if (!prepared) return false;
    if (stage_ == Stage::to_send) choose_way(piece);
    if (stage_ == Stage::sending && piece.via_gpu() && !unloader_) {
      if (!may_stage) return false;
      gpu::Peer& peer = host_.gpu();
      unloader_.emplace(peer.copier, piece, peer.signal);
      peer.count_staged(piece.bytes.size(), why_staged_);
    }
    FERRY_TRY(const bool sent, stage_ == Stage::placing ? place(piece) : send(piece, allowance));
    if (!sent) return false;
  }
  if (!ends_with_chunk_) ends_with_chunk_ = wire_.try_send(make_head(FrameKind::chunk, number_));
  return ends_with_chunk_ &&
         (placed_up_to_ == 0 || wire_.link().one_sided()->completed() >= placed_up_to_);
}

// True once the piece is to be sent.
Result<bool> RendezvousSend::prepare(const Slice& piece) {
  if (stage_ == Stage::lent) return false;
  if (piece.via_gpu()) {
    gpu::Peer& peer = host_.gpu();
    if (std::exchange(stage_, Stage::waiting) == Stage::fresh)
      readiness_ = peer.copier.when_passed(gpu::events_of(piece), peer.signal);
    FERRY_TRY(const bool ready, readiness_.poll());
    if (!ready) return false;
    const auto& reach = destined_.reach;
    const bool small = reach && !reach->is_this_process() && piece.bytes.size() < smallest_exported;
    lent_ = reach && !small ? peer.lend_for_message(piece, *reach) : gpu::Peer::Lent();
    why_staged_ = small ? "the payload is below 16 KiB" : lent_.loan.obstacle();
  }
  stage_ = lent_.loan.exists() ? Stage::lent : Stage::to_send;
  if (stage_ == Stage::to_send) return true;
  wire_.send_control(FrameKind::lend, number_, bytes_of(Lending{piece.bytes.size(), lent_.loan}));
  begun_ = true;
  ends_with_chunk_ = false;
  return false;
}

bool RendezvousSend::on_copied(bool success) {
  if (stage_ != Stage::lent) return false;
  if (success) host_.gpu().count(lent_.loan, pieces_.front().bytes.size());
  why_staged_ = "the peer cannot open the memory";
  stage_ = Stage::to_send;
  lent_ = {};
  if (success) next_piece();
  return true;
}

// Managed memory moves, so it is never registered.
void RendezvousSend::choose_way(const Slice& piece) {
  stage_ = Stage::sending;
  if (!destined_.key.exists() || piece.bytes.size() < OneSided::smallest_registered ||
      piece.kind() == MemoryKind::managed)
    return;
  auto pinned = wire_.link().one_sided()->pin(piece, false);
  if (!pinned) {
    why_staged_ = "the adapter cannot register the memory";
    return;
  }
  pinned_.push_back(std::move(*pinned));
  stage_ = Stage::placing;
}

// True once all of the piece has been issued, and the receiver told.
bool RendezvousSend::place(const Slice& piece) {
  OneSided& adapter = *wire_.link().one_sided();
  while (sent_ < piece.bytes.size()) {
    const std::size_t issued = adapter.write(pinned_.back().get(), piece.bytes.subspan(sent_),
                                             destined_.key.at(offset_ + sent_));
    if (issued == 0) return false;
    sent_ += issued;
    placed_up_to_ = adapter.issued();
    begun_ = true;
  }
  ends_with_chunk_ = false;
  const std::uint64_t size = sent_;
  wire_.link().gather();
  return wire_.try_send(make_head(FrameKind::placed, number_, sizeof size), bytes_of(size));
}

// True once all of the piece has gone.
Result<bool> RendezvousSend::send(const Slice& piece, std::size_t& allowance) {
  while (sent_ < piece.bytes.size()) {
    FERRY_TRY(const Part ready, unloader_ ? unloader_->peek() : Part(piece.bytes.subspan(sent_)));
    const Part part = ready.first(std::min(ready.size(), wire_.link().chunk_size()));
    if (allowance == 0 || part.empty() ||
        !wire_.try_send(make_head(FrameKind::chunk, number_, part.size()), part))
      return false;
    if (unloader_) unloader_->consume(part.size());
    sent_ += part.size();
    allowance -= std::min(allowance, part.size());
    begun_ = ends_with_chunk_ = true;
  }
  return true;
}

void RendezvousSend::next_piece() noexcept {
  offset_ += pieces_.front().bytes.size();
  pieces_ = pieces_.subspan(1);
  stage_ = Stage::fresh;
  sent_ = 0;
  unloader_.reset();
}

}  // namespace ferry::detail
