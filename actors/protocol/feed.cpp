#include "actors/protocol/feed.hpp"

namespace ferry::detail {
namespace {

/// Below this, opening a handle costs more than the second copy that it would save.
constexpr std::size_t smallest_exported = std::size_t{16} << 10;

}  // namespace

Result<bool> Feed::advance(std::size_t& allowance, bool may_stage) {
  for (; !pieces_.empty(); next_piece()) {
    const Slice& piece = pieces_.front();
    if (piece.via_gpu() && stage_ != Stage::sending) {
      FERRY_TRY(const bool prepared, prepare(piece));
      if (!prepared || !may_stage) return false;
      unloader_.emplace(peer_.copier, piece, peer_.signal);
      stage_ = Stage::sending;
    }
    FERRY_TRY(const bool sent, send(piece, allowance));
    if (!sent) return false;
  }
  return ends_with_chunk_ || wire_.try_send(make_head(FrameKind::chunk, number_));
}

// True once the piece is to be staged.
Result<bool> Feed::prepare(const Slice& piece) {
  if (stage_ == Stage::fresh)
    readiness_ = peer_.copier.when_passed(gpu::marks_of(piece), peer_.signal);
  if (stage_ > Stage::waiting) return stage_ == Stage::to_stage;
  stage_ = Stage::waiting;
  FERRY_TRY(const bool ready, readiness_.poll());
  if (!ready) return false;
  const std::size_t size = piece.bytes.size();
  const bool small = reach_ && !reach_->is_this_process() && size < smallest_exported;
  lent_ = reach_ && !small ? peer_.lend_for_message(piece, *reach_) : gpu::Peer::Lent();
  if (!lent_.loan.exists()) {
    peer_.count_staged(size, small ? "the payload is below 16 KiB" : lent_.loan.obstacle());
    stage_ = Stage::to_stage;
    return true;
  }
  wire_.send_control(FrameKind::lend, number_, bytes_of(Lending{size, lent_.loan}));
  stage_ = Stage::lent;
  begun_ = true;
  ends_with_chunk_ = false;
  return false;
}

bool Feed::on_copied(bool success) {
  if (stage_ != Stage::lent) return false;
  const std::size_t size = pieces_.front().bytes.size();
  success ? peer_.count(lent_.loan, size)
          : peer_.count_staged(size, "the peer cannot open the memory");
  stage_ = Stage::to_stage;
  lent_ = {};
  if (success) next_piece();
  return true;
}

// True once all of the piece has gone.
Result<bool> Feed::send(const Slice& piece, std::size_t& allowance) {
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

void Feed::next_piece() noexcept {
  pieces_ = pieces_.subspan(1);
  stage_ = Stage::fresh;
  sent_ = 0;
  unloader_.reset();
}

}  // namespace ferry::detail
