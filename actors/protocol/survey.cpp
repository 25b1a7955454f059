// What the parts of a session have counted, and what they wait for.

#include "actors/protocol/session.hpp"

namespace ferry::detail {

void Sender::time_stall(TimePoint now) noexcept {
  if (stalled_since_) stalled_ += now - *stalled_since_;
  stalled_since_ = lacks_credit() ? std::optional(now) : std::nullopt;
}

void Sender::survey(Census& census) const {
  census.counters.messages_sent = next_number_;
  census.counters.bytes_sent = bytes_sent_;
  census.counters.stalled_on_credit = stalled_;
  const auto note_all = [&census](const List<Outgoing>& list, std::string_view state) {
    list.for_each([&](const Outgoing& each) {
      if (!each.is_message())
        return census.note(each.kind_ == Outgoing::Kind::flush ? "flush" : "fence", state);
      ++census.counters.unfinished_sends;
      census.note("send", each.contents_.tag, state);
    });
  };
  const Outgoing* next = queue_.front();
  const bool fenced =
      next != nullptr && !next->is_message() && !accesses_.finished_below(next->number_);
  note_all(queue_, fenced            ? "waits for earlier remote accesses"
                   : !lacks_credit() ? "waits for room on the link"
                   : peer_budget_full_
                       ? "waits for credit, because the peer's receive budget is full"
                       : "waits for credit, which the peer's worker gives when it runs");
  note_all(announced_, "waits for the peer to receive it");
  note_all(streaming_, "is sending its payload");
  note_all(feeding_, "is sending its payload, or waits for the GPU or the adapter");
  note_all(flushes_, "waits for the peer to acknowledge");
}

void Initiator::survey(Census& census) const {
  census.note("remote access", "waits for its turn", queue_.count());
  census.note("remote access", "waits for the peer's worker", sent_.count());
  census.note("remote access", "waits for the adapter", native_.count());
  census.note("remote access", "waits for the GPU", landing_.count());
}

void Receiver::survey(Census& census) const {
  census.counters.messages_received = arrived_;
  census.counters.bytes_received = bytes_arrived_;
  census.counters.buffers_taken_over = handed_over_;
  census.counters.unclaimed_bytes = bytes_held();
  mailbox_.survey(&source_, census);
}

void Session::survey(TimePoint now, Census& census) {
  sender_.time_stall(now);
  sender_.survey(census);
  initiator_.survey(census);
  receiver_.survey(census);
  if (refusal_ && !ending_) {
    census.note("close", sender_.finished() ? "waits for the peer's last messages"
                                            : "waits for the peer to confirm what was sent");
  }
}

}  // namespace ferry::detail
