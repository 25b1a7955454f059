#include "actors/endpoint/active/pending_calls.hpp"

namespace ferry::detail {

void PendingCalls::run() noexcept {
  ended_in_turn_ = 0;
  if (of_this_turn_.empty()) return;
  const TimePoint now = Clock::now();
  while (Entry* call = of_this_turn_.pop_front()) set_deadline(*call, now);
}

void PendingCalls::set_deadline(Entry& call, TimePoint started) noexcept {
  call.deadline_ = started + call.limit_;
  const Entry* last = by_deadline_.back();
  if (closed_ || (last != nullptr && call.deadline_ < last->deadline_))
    return loop_.start(call, call.deadline_);
  by_deadline_.push_back(call);
  // The timer is left running when calls end, so it is usually set early enough already.
  if (!running() || call.deadline_ < when()) loop_.start(*this, call.deadline_);
}

// A call that is due gets its own timer, which expires in this same turn.
void PendingCalls::expire() noexcept {
  const TimePoint now = Clock::now();
  while (Entry* call = by_deadline_.front()) {
    if (call->deadline_ > now) return loop_.start(*this, call->deadline_);
    call->unlink();
    loop_.start(*call, call->deadline_);
  }
}

void PendingCalls::close() noexcept {
  closed_ = true;
  run();
  stop();
  while (Entry* call = by_deadline_.pop_front()) loop_.start(*call, call->deadline_);
}

}  // namespace ferry::detail
