#include "protocol/rendezvous/prefetcher.hpp"

#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {
namespace {

/// How many messages that do not fit are looked past, in one turn, for a later one that does.
constexpr int most_passed_over = 64;

}  // namespace

// While receives and transfers work their way towards the waiting messages, fetching ahead of them
// would only add a copy. Taking later messages does not count, or a busy tag could starve a quiet
// one.
void Prefetcher::on_progress(std::uint64_t number) noexcept {
  const RendezvousReceive* oldest = waiting_.front();
  if (oldest != nullptr && number <= oldest->number) receives_keep_up_ = true;
}

void Prefetcher::advance(TimePoint now, std::uint64_t urgent_below, bool closing) noexcept {
  if (std::exchange(receives_keep_up_, false)) kept_up_at_ = now;
  while (RendezvousReceive* message = fresh_.front()) {
    message->waiting_since = now;
    waiting_.push_back(*message);
  }
  next_due_ = TimePoint::max();
  while (RendezvousReceive* message = waiting_.front()) {
    const TimePoint due = std::max(message->waiting_since, kept_up_at_) + grace_;
    if (due > now && !closing && message->number >= urgent_below) {
      next_due_ = due;
      break;
    }
    // An allocator may be about to give it a buffer.
    if (message->is_reserved() && !std::exchange(message->spared_once, true)) {
      host_.request_turn();
      break;
    }
    // Its lane may have room, however many messages of other lanes wait before it.
    const bool first = overdue_.empty();
    overdue_.push_back(*message);
    if (!first && message->envelope.size < initial_credit) try_start(*message);
  }
  int passed_over = 0;
  for (RendezvousReceive* message = overdue_.front(); message != nullptr;) {
    RendezvousReceive* next = overdue_.after(*message);
    if (!try_start(*message) && !closing && ++passed_over == most_passed_over) break;
    message = next;
  }
  if (closing) on_demand_.append(overdue_);
  if (!overdue_.empty()) credit_.wait_for_room();
}

bool Prefetcher::try_start(RendezvousReceive& message) noexcept {
  const std::uint64_t cost = cost_of(message.envelope.size + message.header().size());
  const auto payer = credit_.room_for(message.lane(), cost);
  if (!payer || !Mailbox::prefetch(message)) return false;
  message.charge = credit_.hold_bytes(message.lane(), cost, *payer);
  message.start();
  return true;
}

}  // namespace ferry::detail
