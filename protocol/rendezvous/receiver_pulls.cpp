// The part of the receiver that takes payloads with the link's mover.
//
// Both cores work on a large one. The sender copies it into the link from its start, and whenever
// nothing has come from there, this side pulls a part from its end. So it arrives at the speed of
// one copy out of the cache if the sender has the time, and also if the sender is never driven.

#include "protocol/rendezvous/announced.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t pulled_per_turn = std::size_t{1} << 20;

/// Below this, one pull is as quick.
constexpr std::size_t smallest_helped = std::size_t{1} << 20;

/// About as long to pull as it takes the sender to fill the link.
constexpr std::size_t smallest_part = std::size_t{32} << 10;

}  // namespace

bool Receiver::take_from_pool(Announced& message) noexcept {
  const auto offer = std::exchange(message.pooled, std::nullopt);
  auto buffer = offer ? mover_->take(*offer, message.envelope.size) : std::nullopt;
  if (buffer) message.taken = std::move(*buffer);
  return buffer.has_value();
}

// If the offer was withdrawn, the sender's `revoke` is on its way.
bool Receiver::claim(Announced& message) noexcept {
  if (!message.offer || !mover_->claim(*message.offer)) return false;
  message.helped = message.target().size() >= smallest_helped;
  if (message.helped) wire_.send_control(FrameKind::help, message.number);
  return true;
}

void Receiver::pull() noexcept {
  for (std::size_t pulled = 0; !pulling_.empty() && pulled < pulled_per_turn;)
    pulled += take_turn(pulling_);
  if (!std::exchange(was_helped_, false) && !helped_.empty()) take_turn(helped_);
  if (!pulling_.empty() || !helped_.empty()) host_.request_turn();
}

// Pulls a part of the first in line, which then goes to the back.
std::size_t Receiver::take_turn(List<Announced>& line) noexcept {
  Announced& message = *line.front();
  line.push_back(message);
  const std::size_t size = pull_part(message);
  note_progress(message.number);
  land_if_whole(message);
  return size;
}

// The parts grow for as long as the sender does not help.
std::size_t Receiver::pull_part(Announced& message) noexcept {
  const auto target = message.target();
  const std::size_t left = target.size() - message.moved - message.pulled;
  const std::size_t size =
      std::min(left, message.helped ? std::clamp(pulled_alone_, smallest_part, slice) : slice);
  const std::size_t offset = message.moved + left - size;
  if (size == 0) return 0;
  if (!message.offer) {
    copy_bytes(&target[offset], message.taken.bytes().subspan(offset, size));
  } else if (!mover_->pull(*message.offer, offset, target.subspan(offset, size))) {
    message.helped ? List<Announced>::remove(message) : request_chunks(message);
    return 0;
  }
  message.pulled += size;
  if (message.helped) pulled_alone_ += size;
  return size;
}

// Chunks go on coming until the sender has heard that the payload was taken.
bool Receiver::on_helping_chunk(std::uint64_t number, Part body) noexcept {
  const auto found = unsettled_.find(number);
  if (found == unsettled_.end()) return number < next_number_;
  Announced& message = *found->second;
  if (!message.helped) return false;
  const auto rest = message.target().subspan(message.moved);
  body = body.first(std::min(body.size(), rest.size() - message.pulled));
  copy_bytes(rest.data(), body);
  message.moved += body.size();
  pulled_alone_ = 0;
  was_helped_ = true;
  note_progress(number);
  land_if_whole(message);
  return true;
}

void Receiver::land_if_whole(Announced& message) noexcept {
  if (!message.is_whole()) return;
  // If the sender has given up meanwhile, its `revoke` is on its way.
  if (message.offer && !mover_->commit(*message.offer)) return List<Announced>::remove(message);
  message.taken = {};
  wire_.send_control(FrameKind::taken, message.number);
  land(message);
}

}  // namespace ferry::detail
