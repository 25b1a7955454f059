// The part of the mailbox that follows a receive from its match to its end.
//
// A sender can cancel a large message until its payload moves, without asking. The receive that had
// matched it must then get the sender's next message, which a later receive may have matched. So
// that later receive is held until the earlier match is firm. If it is withdrawn instead, each
// receive takes over the message of the one behind it.

#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {
namespace {

bool accepts(const TagPattern& pattern, Tag tag) noexcept {
  const PatternShape shape(any_source, pattern);
  return shape.key(any_source, pattern.tag()) == shape.key(any_source, tag);
}

}  // namespace

void Mailbox::pair_up(Receive& receive, Arrival& arrival) noexcept {
  receive.claim_ = &arrival;
  arrival.claimant_ = &receive;
  // A reserved message cannot be replaced by another, and nor can a reply.
  if (receive.from_ == nullptr || Spaces::of(arrival.envelope.tag) == Space::reply) return;
  receive.matched_in_ = arrival.source_;
  receive.passed_ = false;
  arrival.source_->matched_.push_back(receive);
}

void Mailbox::unpair(Receive& receive) noexcept {
  if (receive.claim_ != nullptr) std::exchange(receive.claim_, nullptr)->claimant_ = nullptr;
  receive.held_ = false;
  if (std::exchange(receive.matched_in_, nullptr) != nullptr) Source::Matches::remove(receive);
}

// Visits the earlier matches whose receives would take a message under `tag`, until one is `found`.
template <class Found>
bool Mailbox::find_rival(const Source& source, const Receive& receive, Tag tag,
                         Found found) noexcept {
  for (auto* each = source.matched_.front(); each != nullptr && each != &receive;
       each = source.matched_.after(*each)) {
    auto& earlier = static_cast<Receive&>(*each);
    if (earlier.order() < receive.order() && accepts(earlier.pattern_, tag) && found(earlier))
      return true;
  }
  return false;
}

void Mailbox::pass_rivals(const Source& source, const Receive& receive, Tag tag) noexcept {
  find_rival(source, receive, tag, [](Receive& earlier) { return !(earlier.passed_ = true); });
}

bool Mailbox::may_finish(const Source& source, const Receive& receive, Tag tag) noexcept {
  if (receive.from_ == nullptr) return true;
  const auto is_unsure = [](const Receive& earlier) {
    return !earlier.passed_ &&
           (earlier.claim_ == nullptr || earlier.held_ || !earlier.claim_->firm_);
  };
  if (find_rival(source, receive, tag, is_unsure)) return false;
  pass_rivals(source, receive, tag);
  return true;
}

// For a complete message.
void Mailbox::finish_or_hold(Receive& receive, Arrival& arrival) noexcept {
  Source& source = *arrival.source_;
  if (source.matched_.empty() || may_finish(source, receive, arrival.envelope.tag))
    return hand_over(receive, arrival);
  if (receive.claim_ == nullptr) pair_up(receive, arrival);
  receive.held_ = source.holding_ = true;
}

void Mailbox::review(Source& source) noexcept {
  if (!std::exchange(source.holding_, false)) return;
  for (auto* next = source.matched_.front(); next != nullptr;) {
    auto& receive = static_cast<Receive&>(*next);
    if (receive.claim_ == nullptr) take_over(source, receive);
    next = source.matched_.after(receive);
    if (receive.claim_ == nullptr) {
      rematch(source, receive);
    } else if (receive.held_) {
      receive.held_ = false;
      finish_or_hold(receive, *receive.claim_);
    }
  }
}

// The receive behind `displaced` whose message it should have. Null if there is none.
Receive* Mailbox::successor_of(const Source& source, const Receive& displaced) noexcept {
  for (auto* each = source.matched_.after(displaced); each != nullptr;
       each = source.matched_.after(*each)) {
    auto& later = static_cast<Receive&>(*each);
    const Arrival* message = later.claim_;
    if (message != nullptr && later.order() > displaced.order() &&
        accepts(displaced.pattern_, message->envelope.tag) && message->keeps_payload())
      return &later;
  }
  return nullptr;
}

// Gives a receive whose message was withdrawn its successor's, if that can be done now.
void Mailbox::take_over(Source& source, Receive& displaced) noexcept {
  Receive* later =
      displaced.cancellation_ || displaced.passed_ ? nullptr : successor_of(source, displaced);
  if (later == nullptr) return;
  Arrival& message = *later->claim_;
  if (message.in_place_ && message.stage_ != Arrival::Stage::complete) return;
  if (message.relocation_ || objection_to(displaced, message) ||
      (message.in_place_ && !move_out_of(*later, message))) {
    displaced.passed_ = true;
    return;
  }
  later->claim_ = nullptr;
  later->held_ = false;
  displaced.claim_ = &message;
  displaced.held_ = message.stage_ == Arrival::Stage::complete;
  message.claimant_ = &displaced;
}

// For a receive whose message was withdrawn, and that could take over no other.
void Mailbox::rematch(Source& source, Receive& displaced) noexcept {
  const bool ends = displaced.cancellation_ || displaced.passed_;
  if (!ends && successor_of(source, displaced) != nullptr) {
    source.holding_ = true;
    return;
  }
  unpair(displaced);
  if (!ends) return seek(displaced);
  displaced.fail(displaced.cancellation_
                     ? Error(*displaced.cancellation_)
                     : Error(Errc::cancelled,
                             "the sender gave up the message that this receive had matched, and "
                             "a later receive has its next one"));
}

// Gives a message memory of its own in place of its claimant's buffer. False if it cannot have any.
bool Mailbox::move_out_of(const Receive& claimant, Arrival& arrival) noexcept {
  if (is_device_memory(Access::state(claimant.buffer_))) return false;
  auto memory = allocate_for_overwrite(arrival.envelope.size);
  if (!memory || (arrival.stage_ == Arrival::Stage::moving && !arrival.redirect(memory->bytes())))
    return false;
  copy_bytes(memory->bytes().data(), arrival.target_);
  arrival.data_ = std::move(*memory);
  arrival.target_ = arrival.data_.bytes();
  arrival.in_place_ = false;
  return true;
}

void Mailbox::firm_up(Arrival& arrival) noexcept {
  if (!std::exchange(arrival.firm_, true)) review(*arrival.source_);
}

void Mailbox::stop_holding(Source& source) noexcept {
  for (auto* each = source.matched_.front(); each != nullptr; each = source.matched_.after(*each)) {
    if (Arrival* message = static_cast<Receive*>(each)->claim_) message->firm_ = true;
  }
  review(source);
}

void Mailbox::cancel(Receive& receive, const Error& reason) noexcept {
  if (receive.posted()) {
    posted_.remove(receive);
    return receive.fail(reason);
  }
  receive.cancellation_ = std::make_unique<Error>(reason);
  Source* source = receive.matched_in_;
  if (source == nullptr) return;
  if (receive.held_) pass_rivals(*source, receive, receive.claim_->envelope.tag);
  review(*source);
}

void Mailbox::abandon(Receive& receive, const Error& reason) noexcept {
  Arrival* arrival = receive.claim_;
  if (arrival == nullptr || !arrival->keeps_payload()) return cancel(receive, reason);
  arrival->relocation_.reset();
  // The payload goes on arriving where it was going, so the message keeps that memory.
  if (std::exchange(arrival->in_place_, false)) {
    arrival->data_ = shrink(std::move(receive.buffer_), arrival->envelope.size);
  }
  Source& source = *arrival->source_;
  unpair(receive);
  receive.fail(reason);
  offer(*arrival);
  review(source);
}

bool Mailbox::give_up(Receive& receive, const Error& reason) noexcept {
  Arrival* arrival = receive.claim_;
  if (arrival == nullptr || arrival->relocation_) return true;
  arrival->source_->stalled_ = true;
  if (arrival->keeps_payload()) {
    if (arrival->in_place_ && !move_out_of(receive, *arrival)) return false;
    abandon(receive, reason);
    return true;
  }
  // It has the wrong size, which is all that the receive would learn by waiting.
  Source& source = *arrival->source_;
  arrival->place_ = Arrival::Place::unwanted;
  unpair(receive);
  receive.envelope_ = arrival->envelope;
  Buffer nothing;
  receive.finish(receive.envelope_.tag, nothing);
  source.count_received();
  review(source);
  return true;
}

void Mailbox::landed(Arrival& arrival) noexcept {
  Source& source = *arrival.source_;
  source.stalled_ = false;
  arrival.stage_ = Arrival::Stage::complete;
  arrival.firm_ = true;
  arrival.device_target_ = {};
  if (arrival.claimant_ != nullptr) {
    finish_or_hold(*arrival.claimant_, arrival);
  } else if (arrival.place_ == Arrival::Place::unwanted) {
    delete &arrival;
  }
  review(source);
}

void Mailbox::withdraw(Arrival& arrival) noexcept {
  Source& source = *arrival.source_;
  source.stalled_ = false;
  Receive* claimant = arrival.claimant_;
  if (claimant != nullptr && claimant->matched_in_ != nullptr) {
    // It keeps its place among the matches.
    claimant->claim_ = nullptr;
    delete &arrival;
    source.holding_ = true;
    return review(source);
  }
  destroy(arrival);
  if (claimant == nullptr) return;
  if (claimant->cancellation_) return claimant->fail(Error(*claimant->cancellation_));
  claimant->from_ == nullptr ? claimant->fail(withdrawn_error()) : seek(*claimant);
}

}  // namespace ferry::detail
