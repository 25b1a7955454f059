#include "protocol/mailbox/mailbox.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ferry::detail {
namespace {

using Form = Receive::Form;
using Stage = Arrival::Stage;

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
      return from != any_source ||
             !Matches::objection_to(receive, static_cast<const Arrival&>(entry));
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
  if (const auto objection = Matches::objection_to(receive, *found)) [[unlikely]] {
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
  if (space == Space::reply) post_calls(*arrival.source_, envelope.tag.value());
  if (is_call_stream(envelope.tag) &&
      !arrival.source_->call_streams_.contains(envelope.tag.value()))
    return throw_away(arrival);
  bool misread = false;
  while (auto* receive = static_cast<Receive*>(posted_.find(envelope.source, envelope.tag))) {
    if (receive->form_ == Form::discard) return throw_away(*receive, arrival);
    posted_.remove(*receive);
    const auto objection = Matches::objection_to(*receive, arrival);
    if (!objection) return claim(*receive, arrival);
    misread |= receive->from_ == &anyone_;
    receive->fail(*objection);
  }
  if (space == Space::reply) return drop(arrival, {Errc::refused, "the caller no longer waits"});
  leave_unclaimed(arrival, misread);
}

void Mailbox::post_calls(Source& source, std::uint64_t last) noexcept {
  while (auto* receive = static_cast<Receive*>(source.calls_.front())) {
    if (receive->pattern_.tag().value() > last) return;
    leave_calls(*receive);
    wait(*receive);
  }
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

void Mailbox::close_call_stream(Source& source, std::uint64_t stream) noexcept {
  source.call_streams_.erase(stream);
  const TagPattern items = call_stream_tag(stream);
  while (auto* found = unclaimed_.empty() ? nullptr : unclaimed_.find(source.id(), items)) {
    unclaimed_.remove(*found);
    throw_away(static_cast<Arrival&>(*found));
  }
}

void Mailbox::throw_away(Receive& discard, Arrival& arrival) noexcept {
  Buffer nothing;
  discard.finish(arrival.envelope.tag, nothing);
  throw_away(arrival);
}

// To the sender, the message counts as received. A payload that it still has is not sent.
void Mailbox::throw_away(Arrival& arrival) noexcept {
  if (arrival.stage_ == Stage::complete) return delete &arrival;
  arrival.place_ = Arrival::Place::unwanted;
  if (std::exchange(arrival.stage_, Stage::moving) == Stage::announced) arrival.fetch();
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
  if (const auto started = matches_.begin(receive, arrival); !started) {
    // Left in its place, the message would fail every later receive too.
    arrival.refuse();
    note_loss(arrival);
    delete &arrival;
    receive.fail(started.error().within("a message went back to its sender"));
  }
}

bool Mailbox::prefetch(Arrival& arrival) noexcept {
  auto memory = arrival.make_room();
  if (!memory) return false;
  arrival.data_ = std::move(*memory);
  arrival.set_target_to_own_memory();
  arrival.stage_ = Stage::moving;
  return true;
}

void Mailbox::post_reserved(Receive& receive, Source& from, std::uint64_t ticket) noexcept {
  // A receive with an allocator has matched as a probe, and only now looks at the message's form.
  const bool misread_by_any = std::exchange(receive.from_, nullptr) == &anyone_;
  const auto node = reserved_.extract(ticket);
  if (node.empty()) return receive.fail(from.ending_.value_or(withdrawn_error()));
  Arrival& arrival = *node.mapped();
  const auto objection = Matches::objection_to(receive, arrival);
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

void Mailbox::refuse_arrival(Source& source, Tag tag, const Error& reason) noexcept {
  source.note_loss(tag, ++last_arrival_);
  if (Spaces::of(tag) == Space::reply) post_calls(source, tag.value());
  auto* receive = static_cast<Receive*>(posted_.find(source.id(), tag));
  if (receive != nullptr && receive->form_ != Form::discard) cancel(*receive, reason);
}

// Returns the receive that had matched the message, if any.
Receive* Mailbox::destroy(Arrival& arrival) noexcept {
  Receive* claimant = arrival.claimant_;
  if (claimant != nullptr) {
    Matches::unpair(*claimant);
  } else if (arrival.place_ == Arrival::Place::reserved) {
    reserved_.erase(arrival.envelope.order);
  } else if (arrival.place_ <= Arrival::Place::misread) {
    take_unclaimed(arrival);
  }
  delete &arrival;
  return claimant;
}

void Mailbox::cancel(Receive& receive, const Error& reason) noexcept {
  if (!receive.posted() && !receive.in_calls_) return matches_.cancel(receive, reason);
  receive.in_calls_ ? leave_calls(receive) : posted_.remove(receive);
  receive.fail(reason);
}

void Mailbox::withdraw(Arrival& arrival) noexcept {
  arrival.source_->stalled_ = false;
  if (is_call_stream(arrival.envelope.tag)) note_loss(arrival);
  Receive* claimant = matches_.withdraw(arrival) ? nullptr : destroy(arrival);
  if (claimant == nullptr) return;
  if (claimant->cancellation_) return claimant->fail(Error(*claimant->cancellation_));
  claimant->from_ == nullptr ? claimant->fail(withdrawn_error()) : seek(*claimant);
}

void Mailbox::note_loss(const Arrival& arrival) noexcept {
  arrival.source_->note_loss(arrival.envelope.tag, arrival.envelope.order);
}

void Mailbox::end(Source& source, const Error& ending) noexcept {
  source.ending_ = ending;
  source.stalled_ = false;
  for (Arrival* arrival = source.messages_.front(); arrival != nullptr;) {
    Arrival* next = source.messages_.after(*arrival);
    if (arrival->stage_ != Stage::complete) {
      note_loss(*arrival);
      if (Receive* claimant = destroy(*arrival)) matches_.fail_claimant(*claimant, ending);
    }
    arrival = next;
  }
  matches_.review(source);
  while (auto* receive = posted_.one_for(source.id(), source.receives_))
    cancel(static_cast<Receive&>(*receive), ending);
  while (auto* receive = source.calls_.front()) cancel(static_cast<Receive&>(*receive), ending);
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
      matches_.fail_claimant(*claimant, {Errc::closed, "the message was discarded"});
  }
}

// False if the message is for receives.
bool Mailbox::divert(Arrival& arrival) noexcept {
  if (arrival.label_ && arrival.label_->seen_by_handler) {
    drop(arrival, {Errc::refused, "the handler did not take it"});
    return true;
  }
  const HandlerTable::Entry* entry = handlers_.find(arrival.envelope.tag);
  if (entry == nullptr && arrival.call() == 0) return false;
  if (entry == nullptr || entry->sees_header_first) arrival.hold();
  arrival.place_ = Arrival::Place::for_handler;
  arrival.source_->handlers_are_behind = true;
  arrival.source_->host_->queue_for_handler(arrival);
  return true;
}

std::shared_ptr<Handler> Mailbox::set_handler(Tag id, HandlerTable::Entry entry) {
  const bool adds = entry.handler != nullptr;
  auto previous = handlers_.exchange(id, std::move(entry));
  while (auto* waiting = adds && !unclaimed_.empty() ? unclaimed_.find(any_source, id) : nullptr) {
    unclaimed_.remove(*waiting);
    divert(static_cast<Arrival&>(*waiting));
  }
  return previous;
}

void Mailbox::requeue_express(Source& source, std::size_t first) noexcept {
  for (Parcel& parcel : std::span(source.express_).subspan(first)) {
    ++source.received_;
    put_back(source, parcel.envelope, std::move(parcel.data), std::move(parcel.label));
  }
}

Parcel Mailbox::take(Arrival& arrival) noexcept {
  Parcel parcel{arrival.envelope, std::move(arrival.data_), std::move(arrival.label_)};
  arrival.source_->count_received();
  delete &arrival;
  return parcel;
}

void Mailbox::reserve_for_handler(Arrival& arrival) noexcept {
  arrival.Entry::unlink();
  if (!arrival.label_) arrival.label_ = std::make_unique<Label>();
  arrival.label_->seen_by_handler = true;
  reserve(arrival);
}

void Mailbox::leave_to_receives(Arrival& arrival) noexcept {
  arrival.Entry::unlink();
  offer(arrival);
}

std::string Mailbox::largest_holders(const Source& source) {
  struct Total {
    Tag tag;
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
  };
  std::unordered_map<Tag, Total> by_tag;
  source.messages_.for_each([&by_tag](const Arrival& arrival) {
    const Tag tag = arrival.envelope.tag;
    Total& total = by_tag.try_emplace(tag, Total{tag}).first->second;
    ++total.messages;
    total.bytes += arrival.envelope.size;
  });
  std::vector<Total> totals;
  totals.reserve(by_tag.size());
  for (const auto& [tag, total] : by_tag) totals.push_back(total);
  std::ranges::sort(totals, std::greater(), [](const Total& total) {
    return std::pair(total.bytes + total.messages * message_overhead, total.tag.value());
  });
  constexpr std::size_t named = 3;
  std::string text;
  for (const Total& total : std::span(totals).first(std::min(named, totals.size()))) {
    text += fmt::format("{}{} for {} ({} bytes)", text.empty() ? "" : ", ", total.messages,
                        tag_text(total.tag), total.bytes);
  }
  if (totals.size() > named) text += fmt::format(", and {} more tags", totals.size() - named);
  return text;
}

void Mailbox::add_to_snapshot(const Source* from, Snapshot& snapshot) const {
  const Source& source = from != nullptr ? *from : anyone_;
  const auto note_receive = [&snapshot](const PostedReceives::Entry& entry) {
    const auto& receive = static_cast<const Receive&>(entry);
    if (receive.form_ == Receive::Form::discard)
      return snapshot.note("discard", receive.pattern_, "goes on until it is cancelled");
    ++snapshot.counters.posted_receives;
    if (const auto id = receive.called()) return snapshot.note("call", *id, "waits for its reply");
    snapshot.note(receive.form_ == Receive::Form::probe ? "probe" : "receive", receive.pattern_,
                  "waits for a message");
  };
  posted_.for_each(source.id(), source.receives_, note_receive);
  source.calls_.for_each(note_receive);
  source.messages_.for_each([&snapshot](const Arrival& arrival) {
    const bool claimed = arrival.claimant_ != nullptr;
    snapshot.counters.unclaimed_messages += claimed ? 0 : 1;
    snapshot.note("message", arrival.envelope.tag,
                  claimed                 ? "has matched, and waits for its payload"
                  : arrival.is_reserved() ? "is reserved by a probe"
                  : arrival.place_ == Arrival::Place::for_handler ? "waits for its handler"
                                                                  : "waits for a receive");
  });
}

}  // namespace ferry::detail
