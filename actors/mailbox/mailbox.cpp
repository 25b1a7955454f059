#include "actors/mailbox/mailbox.hpp"

#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using Form = Receive::Form;
using Stage = Arrival::Stage;

Error withdrawn_error() { return {Errc::cancelled, "the sender withdrew the probed message"}; }

}  // namespace

void Mailbox::seek(Receive& receive) noexcept {
  Source& from = *receive.from_;
  if (auto* found = unclaimed_.empty() ? nullptr : unclaimed_.find(from.id(), receive.pattern_)) {
    unclaimed_.remove(*found);
    return claim(receive, static_cast<Arrival&>(*found));
  }
  if (from.ending_) return receive.fail(*from.ending_);
  wait(receive);
}

void Mailbox::offer(Arrival& arrival) noexcept {
  auto* receive =
      static_cast<Receive*>(posted_.find(arrival.envelope.source, arrival.envelope.tag));
  if (receive == nullptr) return unclaimed_.add(arrival);
  posted_.remove(*receive);
  claim(*receive, arrival);
}

void Mailbox::claim(Receive& receive, Arrival& arrival) noexcept {
  if (receive.form_ == Form::probe) {
    arrival.reserved_ = true;
    reserved_.emplace(arrival.envelope.order, &arrival);
    receive.envelope_ = arrival.envelope;
    Buffer nothing;
    return receive.finish(receive.envelope_.tag, nothing);
  }
  if (arrival.stage_ == Stage::complete) return hand_over(receive, arrival);
  if (arrival.stage_ == Stage::announced) {
    if (const auto started = start_fetch(receive, arrival); !started) {
      // Left in its place, the message would fail every later receive too.
      arrival.refuse();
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
    arrival.target_ = receive.buffer_.bytes().first(size);
  } else if (receive.form_ == Form::allocate || size <= largest_kept_) {
    FERRY_TRY(arrival.data_, allocate_for_overwrite(size));
    arrival.target_ = arrival.data_.bytes();
  }
  arrival.stage_ = Stage::moving;
  arrival.fetch();
  return {};
}

bool Mailbox::prefetch(Arrival& arrival) noexcept {
  auto memory = allocate_for_overwrite(arrival.envelope.size);
  if (!memory) return false;
  arrival.data_ = std::move(*memory);
  arrival.target_ = arrival.data_.bytes();
  arrival.stage_ = Stage::moving;
  return true;
}

void Mailbox::hand_over(Receive& receive, Arrival& arrival) noexcept {
  receive.envelope_ = arrival.envelope;
  Buffer data = std::move(arrival.data_);
  delete &arrival;
  receive.claim_ = nullptr;
  if (receive.fits(receive.envelope_.size))
    copy_bytes(receive.buffer_.bytes().data(), data.bytes());
  receive.finish(receive.envelope_.tag, data);
}

void Mailbox::post_reserved(Receive& receive, Source& from, std::uint64_t ticket) noexcept {
  const auto node = reserved_.extract(ticket);
  if (node.empty()) return receive.fail(from.ending_.value_or(withdrawn_error()));
  Arrival& arrival = *node.mapped();
  arrival.reserved_ = false;
  claim(receive, arrival);
}

void Mailbox::unreserve(std::uint64_t ticket) noexcept {
  const auto node = reserved_.extract(ticket);
  if (node.empty()) return;
  node.mapped()->reserved_ = false;
  offer(*node.mapped());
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
  if (arrival == nullptr || arrival->target_.size() != arrival->envelope.size) {
    return cancel(receive, reason);
  }
  // The payload goes on arriving where it was going, so the message keeps that memory.
  if (std::exchange(arrival->in_place_, false)) {
    arrival->data_ = shrink(std::move(receive.buffer_), arrival->envelope.size);
  }
  arrival->claimant_ = nullptr;
  receive.claim_ = nullptr;
  receive.fail(reason);
  offer(*arrival);
}

void Mailbox::put_back(Source& source, const Envelope& envelope, Buffer data) noexcept {
  auto* arrival = new Arrival(std::move(data));
  arrival->envelope = envelope;
  source.messages_.push_back(*arrival);
  offer(*arrival);
}

bool Mailbox::copy_into(Buffer& data, std::span<const std::byte> payload) noexcept {
  auto copy = try_copy_of(payload);
  if (copy) data = std::move(*copy);
  return copy.ok();
}

void Mailbox::arrive(Source& source, Tag tag, std::uint64_t size,
                     std::unique_ptr<Arrival> arrival) noexcept {
  arrival->envelope = {source.id(), tag, ++last_arrival_, size};
  source.messages_.push_back(*arrival);
  offer(*arrival.release());
}

void Mailbox::landed(Arrival& arrival) noexcept {
  arrival.stage_ = Stage::complete;
  if (arrival.claimant_ != nullptr) hand_over(*arrival.claimant_, arrival);
}

// Returns the receive that had matched the message, if any.
Receive* Mailbox::destroy(Arrival& arrival) noexcept {
  Receive* claimant = arrival.claimant_;
  if (claimant != nullptr) {
    claimant->claim_ = nullptr;
  } else if (arrival.reserved_) {
    reserved_.erase(arrival.envelope.order);
  } else {
    unclaimed_.remove(arrival);
  }
  delete &arrival;
  return claimant;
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
      if (Receive* claimant = destroy(*arrival)) claimant->fail(ending);
    }
    arrival = next;
  }
  while (auto* receive = posted_.one_for(source.id(), source.receives_))
    cancel(static_cast<Receive&>(*receive), ending);
}

void Mailbox::discard(Source& source) noexcept {
  while (Arrival* arrival = source.messages_.front()) destroy(*arrival);
}

}  // namespace ferry::detail
