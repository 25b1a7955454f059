#include "protocol/mailbox/mailbox.hpp"

#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using Form = Receive::Form;
using Stage = Arrival::Stage;

bool is_counted(Tag tag) noexcept { return Spaces::of(tag) <= Space::active; }

}  // namespace

Error Mailbox::withdrawn_error() {
  return {Errc::cancelled, "the sender withdrew the probed message"};
}

Arrival* Mailbox::find_unclaimed(const Receive& receive) noexcept {
  const SourceId from = receive.from_->id();
  auto* found = unclaimed_.empty() ? nullptr : unclaimed_.find(from, receive.pattern_);
  // A peer that has stopped sending would otherwise take every receive of a loop that serves all.
  constexpr auto is_moving = [](const UnclaimedMessages::Entry& entry) {
    return !static_cast<const Arrival&>(entry).source_->stalled_;
  };
  if (from == any_source && found != nullptr && !is_moving(*found)) [[unlikely]] {
    if (auto* other = unclaimed_.find_if(receive.pattern_, is_moving)) found = other;
  }
  if (!misread_.empty()) [[unlikely]] {
    found = misread_.find(from, receive.pattern_, found, [&](const auto& entry) {
      return from != any_source || !objection_to(receive, static_cast<const Arrival&>(entry));
    });
  }
  return static_cast<Arrival*>(found);
}

void Mailbox::take_unclaimed(Arrival& arrival) noexcept {
  arrival.place_ == Arrival::Place::misread ? misread_.remove(arrival, arrival.label_.get())
                                            : unclaimed_.remove(arrival);
}

void Mailbox::leave_unclaimed(Arrival& arrival, bool misread) noexcept {
  arrival.place_ = misread ? Arrival::Place::misread : Arrival::Place::unclaimed;
  misread ? misread_.add(arrival, arrival.label_.get()) : unclaimed_.add(arrival);
}

void Mailbox::seek(Receive& receive) noexcept {
  Source& from = *receive.from_;
  Arrival* found = find_unclaimed(receive);
  if (found == nullptr) return from.ending_ ? receive.fail(*from.ending_) : wait(receive);
  if (const auto objection = objection_to(receive, *found)) [[unlikely]] {
    if (&from == &anyone_) {
      take_unclaimed(*found);
      leave_unclaimed(*found, true);
    }
    return receive.fail(*objection);
  }
  take_unclaimed(*found);
  claim(receive, *found);
}

void Mailbox::offer(Arrival& arrival) noexcept {
  const Envelope& envelope = arrival.envelope;
  const Space space = Spaces::of(envelope.tag);
  if (space == Space::active && divert(arrival)) return;
  bool misread = false;
  while (auto* receive = static_cast<Receive*>(posted_.find(envelope.source, envelope.tag))) {
    if (receive->form_ == Form::discard) return throw_away(*receive, arrival);
    posted_.remove(*receive);
    const auto objection = objection_to(*receive, arrival);
    if (!objection) return claim(*receive, arrival);
    misread |= receive->from_ == &anyone_;
    receive->fail(*objection);
  }
  if (space == Space::reply) return drop(arrival, {Errc::refused, "the caller no longer waits"});
  leave_unclaimed(arrival, misread);
}

void Mailbox::post_discard(Receive& receive, Source* from) noexcept {
  receive.from_ = from != nullptr ? from : &anyone_;
  posted_.number(receive);
  while (Arrival* found = find_unclaimed(receive)) {
    take_unclaimed(*found);
    throw_away(receive, *found);
  }
  seek(receive);
}

// The sender sees a message that was received. A payload that it still has stays there.
void Mailbox::throw_away(Receive& discard, Arrival& arrival) noexcept {
  Buffer nothing;
  discard.finish(arrival.envelope.tag, nothing);
  if (arrival.stage_ == Stage::complete) return delete &arrival;
  arrival.place_ = Arrival::Place::unwanted;
  if (std::exchange(arrival.stage_, Stage::moving) == Stage::announced) arrival.fetch();
}

// Why the receive would misread the message, if it would.
std::optional<Error> Mailbox::objection_to(const Receive& receive, const Arrival& arrival) {
  if (receive.form_ == Form::parcel || (receive.into_takes_parcels_ && receive.form_ == Form::into))
    return receive.objection(arrival.label_.get());
  const Layout layout = arrival.label_ ? arrival.label_->layout : Layout::plain;
  if (layout == Layout::plain || receive.form_ >= Form::probe) return std::nullopt;
  return Error(Errc::wrong_type, layout == Layout::tensor
                                     ? "the message is a tensor, and waits for recv_tensor"
                                     : "the message has frames, and waits for recv_frames");
}

void Mailbox::reserve(Arrival& arrival) noexcept {
  arrival.place_ = Arrival::Place::reserved;
  reserved_.emplace(arrival.envelope.order, &arrival);
}

void Mailbox::claim(Receive& receive, Arrival& arrival) noexcept {
  if (receive.form_ == Form::probe) {
    reserve(arrival);
    receive.envelope_ = arrival.envelope;
    if (arrival.label_) {
      receive.label_ = std::make_unique<Label>();
      receive.label_->from_device = arrival.label_->from_device;
      receive.label_->header = Buffer::copy_of(arrival.header());
    }
    Buffer nothing;
    return receive.finish(receive.envelope_.tag, nothing);
  }
  if (arrival.stage_ == Stage::complete) return finish_or_hold(receive, arrival);
  if (arrival.stage_ == Stage::announced) {
    if (const auto started = start_fetch(receive, arrival); !started) {
      // Left in its place, the message would fail every later receive too.
      arrival.refuse();
      note_loss(arrival);
      delete &arrival;
      return receive.fail(started.error().within("a message went back to its sender"));
    }
  }
  pair_up(receive, arrival);
}

Result<void> Mailbox::start_fetch(Receive& receive, Arrival& arrival) const noexcept {
  const std::uint64_t size = arrival.envelope.size;
  if (receive.fits(size)) {
    arrival.in_place_ = true;
    const Slice& memory = Access::state(receive.buffer_);
    arrival.target_ = memory.bytes.first(size);
    if (is_device_memory(memory) && size > 0) arrival.device_target_ = memory.part(0, size);
  } else if (receive.form_ == Form::allocate || receive.form_ == Form::parcel ||
             size <= largest_kept_) {
    FERRY_TRY(arrival.data_, arrival.make_room());
    arrival.target_ = arrival.data_.bytes();
  }
  arrival.stage_ = Stage::moving;
  arrival.fetch();
  return {};
}

bool Mailbox::prefetch(Arrival& arrival) noexcept {
  auto memory = arrival.make_room();
  if (!memory) return false;
  arrival.data_ = std::move(*memory);
  arrival.target_ = arrival.data_.bytes();
  arrival.stage_ = Stage::moving;
  return true;
}

void Mailbox::hand_over(Receive& receive, Arrival& arrival) noexcept {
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

void Mailbox::post_reserved(Receive& receive, Source& from, std::uint64_t ticket) noexcept {
  // A receive with an allocator has matched as a probe, and only now looks at the message's form.
  const bool misread_by_any = std::exchange(receive.from_, nullptr) == &anyone_;
  const auto node = reserved_.extract(ticket);
  if (node.empty()) return receive.fail(from.ending_.value_or(withdrawn_error()));
  Arrival& arrival = *node.mapped();
  const auto objection = objection_to(receive, arrival);
  if (!objection) return claim(receive, arrival);
  receive.fail(*objection);
  if (misread_by_any) return leave_unclaimed(arrival, true);
  offer(arrival);
}

void Mailbox::unreserve(std::uint64_t ticket) noexcept {
  const auto node = reserved_.extract(ticket);
  if (!node.empty()) offer(*node.mapped());
}

void Mailbox::reject(std::uint64_t ticket, const Error& reason) noexcept {
  const auto node = reserved_.extract(ticket);
  if (!node.empty()) drop(*node.mapped(), reason);
}

void Mailbox::drop(Arrival& arrival, const Error& reason) noexcept {
  if (arrival.stage_ == Stage::moving) {
    arrival.Entry::unlink();
    arrival.place_ = Arrival::Place::unwanted;
    return;
  }
  if (arrival.stage_ == Stage::announced) arrival.reject(reason);
  delete &arrival;
}

void Mailbox::put_back(Source& source, const Envelope& envelope, Buffer data,
                       LabelPtr label) noexcept {
  auto* arrival =
      source.keeper != nullptr
          ? source.keeper->keep(envelope.tag, std::move(data), std::move(label)).release()
          : new Arrival(std::move(data), std::move(label));
  arrival->envelope = envelope;
  arrival->source_ = &source;
  if (is_counted(envelope.tag)) --source.received_;
  source.messages_.push_back(*arrival);
  offer(*arrival);
}

void Mailbox::arrive(Source& source, Tag tag, std::uint64_t size,
                     std::unique_ptr<Arrival> arrival) noexcept {
  arrival->envelope = {source.id(), tag, ++last_arrival_, size};
  arrival->source_ = &source;
  source.messages_.push_back(*arrival);
  offer(*arrival.release());
}

void Mailbox::turn_away(Source& source, Tag tag, const Error& reason) noexcept {
  if (Spaces::of(tag) == Space::stream)
    source.first_lost_in_stream_ = std::min(source.first_lost_in_stream_, ++last_arrival_);
  auto* receive = static_cast<Receive*>(posted_.find(source.id(), tag));
  if (receive != nullptr && receive->form_ != Form::discard) cancel(*receive, reason);
}

// Returns the receive that had matched the message, if any.
Receive* Mailbox::destroy(Arrival& arrival) noexcept {
  Receive* claimant = arrival.claimant_;
  if (claimant != nullptr) {
    unpair(*claimant);
  } else if (arrival.place_ == Arrival::Place::reserved) {
    reserved_.erase(arrival.envelope.order);
  } else if (arrival.place_ <= Arrival::Place::misread) {
    take_unclaimed(arrival);
  }
  delete &arrival;
  return claimant;
}

void Mailbox::note_loss(const Arrival& arrival) noexcept {
  std::uint64_t& first = arrival.source_->first_lost_in_stream_;
  if (Spaces::of(arrival.envelope.tag) == Space::stream)
    first = std::min(first, arrival.envelope.order);
}

void Mailbox::end(Source& source, const Error& ending) noexcept {
  source.ending_ = ending;
  source.stalled_ = false;
  for (Arrival* arrival = source.messages_.front(); arrival != nullptr;) {
    Arrival* next = source.messages_.after(*arrival);
    if (arrival->stage_ != Stage::complete) {
      note_loss(*arrival);
      if (Receive* claimant = destroy(*arrival)) fail_claimant(*claimant, ending);
    }
    arrival = next;
  }
  review(source);
  while (auto* receive = posted_.one_for(source.id(), source.receives_))
    cancel(static_cast<Receive&>(*receive), ending);
}

bool Mailbox::has_messages_for_worker(const Source& source) noexcept {
  const Arrival* each = source.messages_.back();
  if (each != nullptr && Spaces::of(each->envelope.tag) == Space::stream) {
    each = source.messages_.front();
    while (each != nullptr && Spaces::of(each->envelope.tag) == Space::stream)
      each = source.messages_.after(*each);
  }
  return each != nullptr || !source.express_.empty();
}

void Mailbox::discard(Source& source) noexcept {
  source.express_.clear();
  while (Arrival* arrival = source.messages_.front()) {
    if (Receive* claimant = destroy(*arrival))
      fail_claimant(*claimant, {Errc::closed, "the message was discarded"});
  }
}

}  // namespace ferry::detail
