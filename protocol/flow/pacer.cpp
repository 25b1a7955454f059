#include "protocol/flow/pacer.hpp"

#include <algorithm>
#include <utility>

namespace ferry::detail {
namespace {

/// With its head and a ping, this much still fits one packet of 64 KiB.
constexpr std::size_t paced_chunk = std::size_t{60} << 10;

/// How much is paced after each small message.
constexpr std::size_t paced_span = std::size_t{512} << 10;

/// One chunk is being read while the next is written.
constexpr unsigned most_unanswered_pings = 2;

/// 1 GB/s is a byte in each nanosecond.
constexpr Nanoseconds time_at_lowest_rate(std::size_t size) noexcept {
  return Nanoseconds(static_cast<Nanoseconds::rep>(size));
}

}  // namespace

void Pacer::begin_turn(TimePoint now, bool after_small_messages) noexcept {
  now_ = now;
  due_at_ = std::exchange(idle_, false) ? now : std::max(due_at_, now - time_at_lowest_rate(slice));
  if (after_small_messages) paced_left_ = paced_span;
  sent_in_turn_ = waits_ = false;
}

void Pacer::on_idle() noexcept {
  idle_ = true;
  waits_ = false;
}

std::size_t Pacer::admit() noexcept {
  const std::size_t largest = wire_.link().chunk_size();
  if (paced_left_ == 0) return largest;
  const std::size_t size = std::min(largest, paced_chunk);
  const bool may_ping = unanswered_ < most_unanswered_pings;
  if (may_ping && !sent_in_turn_) {
    if (peer_answers_) {
      wire_.link().gather();
      if (!wire_.try_send(make_head(FrameKind::ping, ping_word))) return 0;
      ++unanswered_;
    }
    spend(paced_left_, size);
    return size;
  }
  if (due_at_ <= now_) return now_ - due_at_ >= time_at_lowest_rate(largest) ? largest : size;
  may_ping ? wire_.request_turn() : void(waits_ = true);
  return 0;
}

void Pacer::on_chunk(std::size_t size) noexcept {
  due_at_ = std::min(due_at_, now_) + time_at_lowest_rate(size);
  sent_in_turn_ = true;
}

bool Pacer::on_pong() noexcept {
  if (unanswered_ == 0) return false;
  --unanswered_;
  if (waits_) wire_.request_turn();
  return true;
}

}  // namespace ferry::detail
