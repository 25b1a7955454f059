// The part of the mailbox that sets active messages aside for handlers.

#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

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

}  // namespace ferry::detail
