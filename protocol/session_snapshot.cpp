// What the parts of a session have counted, and what they wait for.

#include "protocol/session.hpp"

namespace ferry::detail {

void Sender::time_stall(TimePoint now) noexcept {
  if (stalled_since_) stalled_ += now - *stalled_since_;
  stalled_since_ = lanes_.any_stalled() ? std::optional(now) : std::nullopt;
}

std::string_view Sender::state_of(const Outgoing& outgoing) const noexcept {
  const bool full = peer_is_full();
  if (!outgoing.is_message()) {
    return outgoing.stage_ == Outgoing::Stage::waiting   ? "waits for the peer to acknowledge"
           : !accesses_.finished_below(outgoing.number_) ? "waits for earlier remote accesses"
           : full ? "waits for earlier sends, and the peer's receive budget is full"
                  : "waits for earlier sends";
  }
  if (outgoing.feed_) return "is sending its payload, or waits for the GPU or the adapter";
  if (outgoing.stage_ != Outgoing::Stage::queued) {
    return outgoing.lane_ != nullptr ? "is sending its payload"
           : full ? "waits for the peer to receive it, because the peer's receive budget is full"
                  : "waits for the peer to receive it";
  }
  if (!fences_.empty() && fences_.front()->serial_ < outgoing.serial_)
    return "waits for earlier remote accesses";
  if (!lanes_.any_stalled()) return "waits for room on the link";
  return full ? "waits for credit, because the peer's receive budget is full"
              : "waits for credit, which the peer's worker gives when it runs";
}

void Sender::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.counters.messages_sent = next_number_;
  snapshot.counters.bytes_sent = bytes_sent_;
  snapshot.counters.stalled_on_credit = stalled_;
  unfinished_.for_each([&](const Outgoing& message) {
    ++snapshot.counters.unfinished_sends;
    snapshot.note("send", message.contents_.tag, state_of(message));
  });
  for (const List<Outgoing>* list : {&fences_, &flushes_, &flushes_sent_}) {
    list->for_each([&](const Outgoing& each) {
      snapshot.note(each.kind_ == Outgoing::Kind::flush ? "flush" : "fence", state_of(each));
    });
  }
}

void Initiator::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.note("remote access", "waits for its turn", queue_.count());
  snapshot.note("remote access", "waits for the peer's worker", sent_.count());
  snapshot.note("remote access", "waits for the adapter", native_.count());
  snapshot.note("remote access", "waits for the GPU", landing_.count());
}

void Receiver::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.counters.messages_received = arrived_;
  snapshot.counters.bytes_received = bytes_arrived_;
  snapshot.counters.buffers_taken_over = handed_over_;
  snapshot.counters.unclaimed_bytes = bytes_held();
  mailbox_.add_to_snapshot(&source_, snapshot);
}

void Session::add_to_snapshot(TimePoint now, Snapshot& snapshot) {
  sender_.time_stall(now);
  sender_.add_to_snapshot(snapshot);
  initiator_.add_to_snapshot(snapshot);
  receiver_.add_to_snapshot(snapshot);
  if (refusal_ && !ending_) {
    snapshot.note("close", sender_.finished() ? "waits for the peer's last messages"
                                              : "waits for the peer to confirm what was sent");
  }
}

}  // namespace ferry::detail
