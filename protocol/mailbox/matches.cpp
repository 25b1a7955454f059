#include "protocol/mailbox/matches.hpp"

#include "ferry/try.hpp"

namespace ferry::detail {

std::optional<Error> Matches::objection_to(const Receive& receive, const Arrival& arrival) {
  if (receive.form_ == Receive::Form::parcel ||
      (receive.into_takes_parcels_ && receive.form_ == Receive::Form::into))
    return receive.objection(arrival.label_.get());
  const Layout layout = arrival.label_ ? arrival.label_->layout : Layout::plain;
  if (layout == Layout::plain || receive.form_ >= Receive::Form::probe) return std::nullopt;
  return Error(Errc::wrong_type, layout == Layout::tensor
                                     ? "the message is a tensor, and waits for recv_tensor"
                                     : "the message has frames, and waits for recv_frames");
}

Result<void> Matches::begin(Receive& receive, Arrival& arrival) noexcept {
  if (arrival.stage_ == Arrival::Stage::announced) {
    FERRY_TRY(start_fetch(receive, arrival));
  }
  arrival.stage_ == Arrival::Stage::complete ? finish_or_hold(receive, arrival)
                                             : pair_up(receive, arrival);
  return {};
}

Result<void> Matches::start_fetch(Receive& receive, Arrival& arrival) const noexcept {
  const std::uint64_t size = arrival.envelope.size;
  if (receive.fits(size)) {
    arrival.in_place_ = true;
    const Slice& memory = Access::state(receive.buffer_);
    arrival.set_target(memory, size);
    if (is_device_memory(memory) && size > 0) arrival.device_target_ = memory.part(0, size);
  } else if (receive.form_ == Receive::Form::allocate || receive.form_ == Receive::Form::parcel ||
             size <= largest_kept_) {
    FERRY_TRY(arrival.data_, arrival.make_room());
    arrival.set_target_to_own_memory();
  }
  arrival.stage_ = Arrival::Stage::moving;
  arrival.fetch();
  return {};
}

void Matches::pair_up(Receive& receive, Arrival& arrival) noexcept {
  receive.claim_ = &arrival;
  arrival.claimant_ = &receive;
  // A reserved message cannot be replaced by another, and nor can a reply.
  if (receive.from_ == nullptr || Spaces::of(arrival.envelope.tag) == Space::reply) return;
  receive.matched_in_ = arrival.source_;
  receive.passed_ = false;
  arrival.source_->matched_.push_back(receive);
}

void Matches::unpair(Receive& receive) noexcept {
  if (receive.claim_ != nullptr) std::exchange(receive.claim_, nullptr)->claimant_ = nullptr;
  receive.held_ = false;
  if (std::exchange(receive.matched_in_, nullptr) != nullptr) Source::MatchList::remove(receive);
}

// A rival of a receive is an earlier match that could be displaced, and would then want its
// message. This visits the earlier matches whose receives would take a message under `tag`, until
// one is `found`.
template <class Found>
bool Matches::find_rival(const Source& source, const Receive& receive, Tag tag,
                         Found found) noexcept {
  for (auto* each = source.matched_.front(); each != nullptr && each != &receive;
       each = source.matched_.after(*each)) {
    auto& earlier = static_cast<Receive&>(*each);
    if (earlier.order() < receive.order() && accepts(earlier.pattern_, tag) && found(earlier))
      return true;
  }
  return false;
}

void Matches::pass_rivals(const Source& source, const Receive& receive, Tag tag) noexcept {
  find_rival(source, receive, tag, [](Receive& earlier) { return !(earlier.passed_ = true); });
}

bool Matches::may_finish(const Source& source, const Receive& receive, Tag tag) noexcept {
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
void Matches::finish_or_hold(Receive& receive, Arrival& arrival) noexcept {
  Source& source = *arrival.source_;
  if (source.matched_.empty() || may_finish(source, receive, arrival.envelope.tag))
    return hand_over(receive, arrival);
  if (receive.claim_ == nullptr) pair_up(receive, arrival);
  receive.held_ = source.holding_ = true;
}

void Matches::hand_over(Receive& receive, Arrival& arrival) noexcept {
  const bool fits = receive.fits(arrival.envelope.size);
  if (is_device_memory(Access::state(arrival.data_)) ||
      (fits && !arrival.data_.empty() && is_device_memory(Access::state(receive.buffer_))))
      [[unlikely]] {
    return relocate(receive, arrival);
  }
  receive.envelope_ = arrival.envelope;
  receive.label_ = std::move(arrival.label_);
  Buffer data = std::move(arrival.data_);
  Source& source = *arrival.source_;
  const bool counted = is_counted(arrival.envelope.tag);
  unpair(receive);
  delete &arrival;
  if (fits) copy_bytes(Access::state(receive.buffer_).bytes.data(), data.bytes());
  receive.finish(receive.envelope_.tag, data);
  if (counted) source.count_received();
}

// Copies a complete payload into or out of device memory. A receive with no buffer of its own gets
// host memory, even if a receive that was dropped has left the payload on a device.
void Matches::relocate(Receive& receive, Arrival& arrival) noexcept {
  const std::uint64_t size = arrival.envelope.size;
  const bool fits = receive.fits(size);
  auto host = allocate_for_overwrite(fits ? 0 : size);
  const auto leave = [this, &receive, &arrival](const Error& error) {
    unpair(receive);
    fail_claimant(receive, error.within("cannot copy a message, which stays in its place"));
    queues_.offer(arrival);
  };
  if (!host) return leave(host.error());
  receive.claim_ = &arrival;
  arrival.claimant_ = &receive;
  const Slice target = Access::state(fits ? receive.buffer_ : *host).part(0, size);
  auto on_end = [this, &receive, &arrival, leave,
                 copy = std::move(*host)](const Result<void>& outcome) mutable {
    arrival.relocation_.reset();
    if (!outcome) return leave(outcome.error());
    arrival.data_ = std::move(copy);
    hand_over(receive, arrival);
  };
  arrival.relocation_ = copier_->copy(target, Access::state(arrival.data_), std::move(on_end));
}

// A buffer that a device is still writing is not given back. The copy frees it.
void Matches::fail_claimant(Receive& receive, const Error& error) const noexcept {
  if (copier_ != nullptr && copier_->writes_to(Access::state(receive.buffer_)))
    receive.buffer_ = {};
  receive.fail(error);
}

void Matches::review(Source& source) noexcept {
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
Receive* Matches::successor_of(const Source& source, const Receive& displaced) noexcept {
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
void Matches::take_over(Source& source, Receive& displaced) noexcept {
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
void Matches::rematch(Source& source, Receive& displaced) noexcept {
  const bool ends = displaced.cancellation_ || displaced.passed_;
  if (!ends && successor_of(source, displaced) != nullptr) {
    source.holding_ = true;
    return;
  }
  unpair(displaced);
  if (!ends) return queues_.seek(displaced);
  displaced.fail(displaced.cancellation_
                     ? Error(*displaced.cancellation_)
                     : Error(Errc::cancelled,
                             "the sender gave up the message that this receive had matched, and "
                             "a later receive has its next one"));
}

// Gives a message memory of its own in place of its claimant's buffer. False if it cannot have any.
bool Matches::move_out_of(const Receive& claimant, Arrival& arrival) noexcept {
  if (is_device_memory(Access::state(claimant.buffer_))) return false;
  auto memory = allocate_for_overwrite(arrival.envelope.size);
  if (!memory || (arrival.stage_ == Arrival::Stage::moving && !arrival.redirect(memory->bytes())))
    return false;
  copy_bytes(memory->bytes().data(), arrival.target_);
  arrival.data_ = std::move(*memory);
  arrival.set_target_to_own_memory();
  arrival.in_place_ = false;
  return true;
}

void Matches::firm_up(Arrival& arrival) noexcept {
  if (!std::exchange(arrival.firm_, true)) review(*arrival.source_);
}

void Matches::stop_holding(Source& source) noexcept {
  for (auto* each = source.matched_.front(); each != nullptr; each = source.matched_.after(*each)) {
    if (Arrival* message = static_cast<Receive*>(each)->claim_) message->firm_ = true;
  }
  review(source);
}

void Matches::cancel(Receive& receive, const Error& reason) noexcept {
  receive.cancellation_ = std::make_unique<Error>(reason);
  Source* source = receive.matched_in_;
  if (source == nullptr) return;
  if (receive.held_) pass_rivals(*source, receive, receive.claim_->envelope.tag);
  review(*source);
}

void Matches::abandon(Receive& receive, const Error& reason) noexcept {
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
  queues_.offer(*arrival);
  review(source);
}

bool Matches::give_up(Receive& receive, const Error& reason) noexcept {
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

void Matches::landed(Arrival& arrival) noexcept {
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

bool Matches::withdraw(Arrival& arrival) noexcept {
  Source& source = *arrival.source_;
  Receive* claimant = arrival.claimant_;
  if (claimant == nullptr || claimant->matched_in_ == nullptr) return false;
  // The receive keeps its place among the matches.
  claimant->claim_ = nullptr;
  delete &arrival;
  source.holding_ = true;
  review(source);
  return true;
}

}  // namespace ferry::detail
