#include "actors/mailbox/mailbox.hpp"

#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using Form = Receive::Form;
using Stage = Arrival::Stage;

bool is_counted(Tag tag) noexcept { return Spaces::of(tag) <= Space::active; }

Error withdrawn_error() { return {Errc::cancelled, "the sender withdrew the probed message"}; }

}  // namespace

void Mailbox::seek(Receive& receive) noexcept {
  Source& from = *receive.from_;
  if (auto* found = unclaimed_.empty() ? nullptr : unclaimed_.find(from.id(), receive.pattern_)) {
    if (!takes_layout(receive, static_cast<Arrival&>(*found))) return;
    unclaimed_.remove(*found);
    return claim(receive, static_cast<Arrival&>(*found));
  }
  if (from.ending_) return receive.fail(*from.ending_);
  wait(receive);
}

void Mailbox::offer(Arrival& arrival) noexcept {
  const Envelope& envelope = arrival.envelope;
  const Space space = Spaces::of(envelope.tag);
  if (space == Space::active && divert(arrival)) return;
  while (auto* receive = static_cast<Receive*>(posted_.find(envelope.source, envelope.tag))) {
    posted_.remove(*receive);
    if (takes_layout(*receive, arrival)) return claim(*receive, arrival);
  }
  if (space == Space::reply) return drop(arrival, {Errc::refused, "the caller no longer waits"});
  arrival.place_ = Arrival::Place::unclaimed;
  unclaimed_.add(arrival);
}

// Fails a receive that would misread the message.
bool Mailbox::takes_layout(Receive& receive, const Arrival& arrival) noexcept {
  if (receive.form_ == Form::parcel ||
      (receive.into_takes_parcels_ && receive.form_ == Form::into)) {
    const auto objection = receive.objection(arrival.label_.get());
    if (objection) receive.fail(*objection);
    return !objection;
  }
  const Layout layout = arrival.label_ ? arrival.label_->layout : Layout::plain;
  if (layout == Layout::plain || receive.form_ == Form::probe) return true;
  receive.fail({Errc::wrong_type, layout == Layout::tensor
                                      ? "the message is a tensor, and waits for recv_tensor"
                                      : "the message has frames, and waits for recv_frames"});
  return false;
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
      receive.label_->from_gpu = arrival.label_->from_gpu;
      receive.label_->header = Buffer::copy_of(arrival.header());
    }
    Buffer nothing;
    return receive.finish(receive.envelope_.tag, nothing);
  }
  if (arrival.stage_ == Stage::complete) return hand_over(receive, arrival);
  if (arrival.stage_ == Stage::announced) {
    if (const auto started = start_fetch(receive, arrival); !started) {
      // Left in its place, the message would fail every later receive too.
      arrival.refuse();
      note_loss(arrival);
      delete &arrival;
      return receive.fail(started.error().within("a message went back to its sender"));
    }
  }
  receive.claim_ = &arrival;
  arrival.claimant_ = &receive;
}

Result<void> Mailbox::start_fetch(Receive& receive, Arrival& arrival) const noexcept {
  const std::uint64_t size = arrival.envelope.size;
  if (receive.fits(size)) {
    arrival.in_place_ = true;
    const Slice& memory = Access::state(receive.buffer_);
    arrival.target_ = memory.bytes.first(size);
    if (memory.via_gpu() && size > 0) arrival.gpu_target_ = memory.part(0, size);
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
  if (Access::state(arrival.data_).via_gpu() ||
      (fits && !arrival.data_.empty() && Access::state(receive.buffer_).via_gpu())) [[unlikely]] {
    return relocate(receive, arrival);
  }
  receive.envelope_ = arrival.envelope;
  receive.label_ = std::move(arrival.label_);
  Buffer data = std::move(arrival.data_);
  Source& source = *arrival.source_;
  const bool counted = is_counted(arrival.envelope.tag);
  delete &arrival;
  receive.claim_ = nullptr;
  if (fits) copy_bytes(Access::state(receive.buffer_).bytes.data(), data.bytes());
  receive.finish(receive.envelope_.tag, data);
  if (counted) source.count_received();
}

void Mailbox::post_reserved(Receive& receive, Source& from, std::uint64_t ticket) noexcept {
  receive.from_ = nullptr;
  const auto node = reserved_.extract(ticket);
  if (node.empty()) return receive.fail(from.ending_.value_or(withdrawn_error()));
  Arrival& arrival = *node.mapped();
  takes_layout(receive, arrival) ? claim(receive, arrival) : offer(arrival);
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

void Mailbox::cancel(Receive& receive, const Error& reason) noexcept {
  if (receive.posted()) {
    posted_.remove(receive);
    receive.fail(reason);
  } else {
    receive.cancellation_ = std::make_unique<Error>(reason);
  }
}

void Mailbox::abandon(Receive& receive, const Error& reason) noexcept {
  Arrival* arrival = receive.claim_;
  if (arrival == nullptr ||
      (!arrival->relocation_ && arrival->target_.size() != arrival->envelope.size)) {
    return cancel(receive, reason);
  }
  arrival->relocation_.reset();
  // The payload goes on arriving where it was going, so the message keeps that memory.
  if (std::exchange(arrival->in_place_, false)) {
    arrival->data_ = shrink(std::move(receive.buffer_), arrival->envelope.size);
  }
  arrival->claimant_ = nullptr;
  receive.claim_ = nullptr;
  receive.fail(reason);
  offer(*arrival);
}

void Mailbox::put_back(Source& source, const Envelope& envelope, Buffer data,
                       LabelPtr label) noexcept {
  auto* arrival = new Arrival(std::move(data), std::move(label));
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
  if (auto* receive = static_cast<Receive*>(posted_.find(source.id(), tag)))
    cancel(*receive, reason);
}

void Mailbox::landed(Arrival& arrival) noexcept {
  arrival.stage_ = Stage::complete;
  arrival.in_place_ = false;
  arrival.gpu_target_ = {};
  if (arrival.claimant_ != nullptr) return hand_over(*arrival.claimant_, arrival);
  if (arrival.place_ == Arrival::Place::unwanted) delete &arrival;
}

// Returns the receive that had matched the message, if any.
Receive* Mailbox::destroy(Arrival& arrival) noexcept {
  Receive* claimant = arrival.claimant_;
  if (claimant != nullptr) {
    claimant->claim_ = nullptr;
  } else if (arrival.place_ == Arrival::Place::reserved) {
    reserved_.erase(arrival.envelope.order);
  } else if (arrival.place_ == Arrival::Place::unclaimed) {
    unclaimed_.remove(arrival);
  }
  delete &arrival;
  return claimant;
}

void Mailbox::note_loss(const Arrival& arrival) noexcept {
  std::uint64_t& first = arrival.source_->first_lost_in_stream_;
  if (Spaces::of(arrival.envelope.tag) == Space::stream)
    first = std::min(first, arrival.envelope.order);
}

void Mailbox::withdraw(Arrival& arrival) noexcept {
  Receive* claimant = destroy(arrival);
  if (claimant == nullptr) return;
  if (claimant->cancellation_) return claimant->fail(Error(*claimant->cancellation_));
  if (claimant->from_ == nullptr) return claimant->fail(withdrawn_error());
  seek(*claimant);
}

void Mailbox::end(Source& source, const Error& ending) noexcept {
  source.ending_ = ending;
  for (Arrival* arrival = source.messages_.front(); arrival != nullptr;) {
    Arrival* next = source.messages_.after(*arrival);
    if (arrival->stage_ != Stage::complete) {
      note_loss(*arrival);
      if (Receive* claimant = destroy(*arrival)) fail_claimant(*claimant, ending);
    }
    arrival = next;
  }
  while (auto* receive = posted_.one_for(source.id(), source.receives_))
    cancel(static_cast<Receive&>(*receive), ending);
}

void Mailbox::discard(Source& source) noexcept {
  source.express_.clear();
  while (Arrival* arrival = source.messages_.front()) {
    if (Receive* claimant = destroy(*arrival))
      fail_claimant(*claimant, {Errc::closed, "the message was discarded"});
  }
}

}  // namespace ferry::detail
