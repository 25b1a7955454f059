#include "protocol/rendezvous/rendezvous_receive.hpp"

#include "protocol/failure.hpp"

namespace ferry::detail {

Result<Buffer> RendezvousReceive::make_room() noexcept {
  auto adopted = offer_.exists() ? movers_.adopt(offer_, envelope.size) : std::nullopt;
  if (!adopted) return allocate_for_overwrite(envelope.size);
  phase_ = Phase::adopted;
  filled_ = envelope.size;
  owner_.on_buffer_adopted();
  return std::move(*adopted);
}

void RendezvousReceive::fetch() noexcept {
  owner_.on_progress(number);
  start();
}

void RendezvousReceive::start() noexcept {
  // Nothing is asked for before the target is free, so no data has to wait for it.
  if (is_for_device()) {
    Staging& staging = movers_.staging();
    readiness_ = staging.wait_for(staging.events_of(device_target()));
    return enter(Phase::awaiting_work);
  }
  if (phase_ != Phase::adopted) {
    if (offer_.exists() && !target().empty()) pull_ = movers_.pull(number, offer_, target());
    if (!pull_) return send_fetch();
  }
  mark_firm();
  enter(pull_ ? Phase::pulling : Phase::adopted);
}

// In `fetched`, only the sender's frames move it on.
void RendezvousReceive::enter(Phase phase) noexcept {
  phase_ = phase;
  phase == Phase::fetched ? List<RendezvousReceive>::remove(*this) : owner_.keep_advancing(*this);
}

// Even a payload that is empty or unwanted is asked for. The chunk that answers settles whether the
// sender cancelled first.
void RendezvousReceive::send_fetch() noexcept {
  enter(Phase::fetched);
  TargetDescriptor descriptor;
  export_ = movers_.export_target(number, target_memory(), descriptor);
  std::string body = pack(std::uint64_t{target().size()});
  descriptor.append_to(body);
  wire_.send_control(FrameKind::fetch, number, std::as_bytes(std::span(body)));
}

void RendezvousReceive::complete_once_withdrawn() noexcept {
  if (!export_ || export_->withdraw()) {
    phase_ = Phase::complete;
  } else if (phase_ != Phase::withdrawing) {
    enter(Phase::withdrawing);
  }
}

void RendezvousReceive::report_taken() noexcept {
  wire_.send_control(FrameKind::taken, number);
  phase_ = Phase::complete;
}

void RendezvousReceive::report_piece(bool copied) noexcept {
  enter(Phase::fetched);
  if (copied) filled_ += piece_size_;
  wire_.send_control(FrameKind::copied, number, bytes_of(static_cast<std::uint8_t>(copied)));
}

void RendezvousReceive::advance(std::size_t& allowance) noexcept {
  if (phase_ == Phase::adopted) return report_taken();
  if (phase_ == Phase::copying_to_device) {
    if (movers_.staging().landed() >= lands_at_) complete_once_withdrawn();
    return;
  }
  if (phase_ == Phase::withdrawing) return complete_once_withdrawn();
  const std::uint64_t before = progress();
  const auto step = pull_ ? pull_->advance(allowance) : readiness_->advance(allowance);
  if (!step) return wire_.fail(step.error());
  const bool ended = *step == Move::Step::done || *step == Move::Step::declined;
  if (ended || progress() != before) owner_.on_progress(number);
  if (ended) on_move_ended(*step == Move::Step::done);
}

void RendezvousReceive::on_move_ended(bool done) noexcept {
  pull_.reset();
  readiness_.reset();
  if (phase_ == Phase::pulling_piece) return report_piece(done);
  if (phase_ == Phase::awaiting_work || !done) return send_fetch();
  filled_ = target().size();
  report_taken();
}

bool RendezvousReceive::on_frame(const FrameHead& head, Part body) noexcept {
  const auto kind = static_cast<FrameKind>(head.kind);
  if (kind == FrameKind::chunk) return on_chunk(body);
  if (kind == FrameKind::offer_piece) return on_piece_offer(body);
  std::uint64_t placed = 0;
  if (!export_ || !read_body(body, placed) || !expects(placed)) return false;
  filled_ += placed;
  return true;
}

std::byte* RendezvousReceive::landing_place(std::size_t size) const noexcept {
  if (!expects(size)) return nullptr;
  return is_for_device() ? movers_.staging().room_for(device_target(), size)
                         : target().subspan(filled_).data();
}

bool RendezvousReceive::on_chunk(Part bytes) noexcept {
  if (phase_ == Phase::pulling) {
    if (!pull_->on_chunk(bytes)) return false;
    // That may have been the rest of the payload.
    std::size_t no_copies = 0;
    advance(no_copies);
    return true;
  }
  if (!expects(bytes.size())) return false;
  if (is_for_device()) {
    lands_at_ = movers_.staging().write(device_target(), filled_, bytes, {});
  } else if (std::byte* place = target().subspan(filled_).data(); place != bytes.data()) {
    copy_bytes(place, bytes);
  }
  filled_ += bytes.size();
  if (filled_ < target().size()) return true;
  is_for_device() ? enter(Phase::copying_to_device) : complete_once_withdrawn();
  return true;
}

bool RendezvousReceive::on_piece_offer(Part body) noexcept {
  if (!is_for_device() || body.size() > PieceOffer::most_in_frame * sizeof(PieceOffer))
    return false;
  std::vector<PieceOffer> offers;
  std::size_t size = 0;
  for (PieceOffer offer{}; take_fields(body, offer); size += offer.size) {
    if (offer.size == 0 || !expects(offer.size) || !expects(size + offer.size)) return false;
    offers.push_back(offer);
  }
  if (offers.empty() || !body.empty()) return false;
  piece_size_ = size;
  pull_ = movers_.pull_piece(offers, device_target(), filled_);
  pull_ ? enter(Phase::pulling_piece) : report_piece(false);
  return true;
}

bool RendezvousReceive::can_be_revoked() const noexcept {
  return (!is_for_device() || filled_ == 0) && (!pull_ || pull_->can_stop());
}

void RendezvousReceive::stop() noexcept {
  List<RendezvousReceive>::remove(*this);
  export_.reset();
  pull_.reset();
}

bool RendezvousReceive::redirect(std::span<std::byte> memory) noexcept {
  if ((export_ && !export_->redirect(memory)) || (pull_ && !pull_->redirect(memory))) return false;
  wire_.link().move_landing_place(target(), memory.data());
  return true;
}

void RendezvousReceive::hold() noexcept {
  if (stage() == Stage::announced) owner_.never_prefetch(*this);
}

void RendezvousReceive::refuse() noexcept { owner_.decline(*this, Refusal::out_of_memory, {}); }

void RendezvousReceive::reject(const Error& reason) noexcept {
  owner_.decline(*this, Refusal::rejected, encode_failure(reason));
}

}  // namespace ferry::detail
