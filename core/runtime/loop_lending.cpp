// The part of `Loop` that lends it to a waiting thread. See `Loan`.

#include <sched.h>

#include "core/runtime/loop.hpp"

namespace ferry::detail {

void Loop::on_blocked(OperationBase& operation, const void* thread) noexcept {
  if (lends_ && idle_mode_ == IdleMode::adaptive && loan_.count_wait(thread))
    wait_to_lend_for_ = Ref<OperationBase>(operation);
}

// Between turns, on the loop's own thread.
void Loop::lend() noexcept {
  Ref<OperationBase> awaited = std::move(wait_to_lend_for_);
  if (needs_own_thread()) return;
  // The borrower may take over a wait that has not ended, so its waiter is taken off first.
  Waiter* waiter = awaited->done() ? nullptr : awaited->take_waiter();
  awaited = {};
  sleeping_.store(false, std::memory_order_relaxed);
  unbind();
  loan_.grant();
  if (waiter != nullptr) waiter->notify();
  loan_.await_end(has_mail_);
  bind_to_this_thread();
}

bool Loop::needs_own_thread() const noexcept {
  return !ready_.empty() || !next_turn_.empty() || stopping_ ||
         has_mail_.load(std::memory_order_relaxed);
}

bool Loop::borrow() noexcept {
  if (inside_any() || inherited() || !loan_.enter(this_thread())) return false;
  // A direct call must not overtake what this thread has posted.
  if (has_mail_.load(std::memory_order_relaxed)) {
    loan_.leave(this_thread());
    return false;
  }
  bind_to_this_thread();
  hold_inbox(true);
  return true;
}

void Loop::give_back() noexcept {
  if (needs_own_thread()) loan_.end();
  hold_inbox(false);
  unbind();
  loan_.leave(this_thread());
}

bool Loop::drive_borrowed(const OperationBase& operation) noexcept {
  const Borrowed borrowed(*this);
  if (!borrowed) return false;
  const Inside inside;
  loan_.count_use();
  in_turn_ = true;
  const TimePoint started = start_turn();
  // Timers are left to the loop's own thread, like everything but I/O.
  while (timers_.earliest() > now_ && now_ - started <= spin_time_) {
    poll_links(Wait::briefly, false, 0);
    end_turn();
    if (operation.done() || needs_own_thread() || loan_.is_ending()) break;
    if (start_turn() - started > yield_after) ::sched_yield();
  }
  in_turn_ = false;
  if (!operation.done()) loan_.end();
  return operation.done();
}

}  // namespace ferry::detail
