// The part of the mailbox that copies a complete payload into or out of device memory.

#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

// A receive without a buffer of its own gets host memory, wherever a dropped one left the payload.
void Mailbox::relocate(Receive& receive, Arrival& arrival) noexcept {
  const std::uint64_t size = arrival.envelope.size;
  const bool fits = receive.fits(size);
  auto host = allocate_for_overwrite(fits ? 0 : size);
  const auto leave = [this, &receive, &arrival](const Error& error) {
    unpair(receive);
    fail_claimant(receive, error.within("cannot copy a message, which stays in its place"));
    offer(arrival);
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
void Mailbox::fail_claimant(Receive& receive, const Error& error) const noexcept {
  if (copier_ != nullptr && copier_->writes_to(Access::state(receive.buffer_)))
    receive.buffer_ = {};
  receive.fail(error);
}

}  // namespace ferry::detail
