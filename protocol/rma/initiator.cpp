#include "protocol/rma/initiator.hpp"

namespace ferry::detail {

void Initiator::submit(RemoteAccess& access) noexcept {
  access.serial_ = submitted_++;
  access.behind_fence_ = access.closes_batch_ ? access.serial_ : fence_;
  const bool first = queue_.empty();
  queue_.push_back(access);
  if (first) advance();
}

void Initiator::advance() noexcept {
  std::size_t allowance = slice;
  served_.finish_landed();
  finish_issued(allowance);
  while (RemoteAccess* access = queue_.front()) {
    if (!advance_first(*access, allowance)) break;
  }
  if (allowance == 0) wire_.request_turn();
  wake_owners();
}

// False if the queue has to wait for it.
bool Initiator::advance_first(RemoteAccess& access, std::size_t& allowance) noexcept {
  if (access.stage_ == RemoteAccess::Stage::queued ||
      access.stage_ == RemoteAccess::Stage::to_send) {
    const auto started = start(access, allowance);
    if (!started) finish(access, started.error());
    if (!started || !*started) return !started;
  }
  if (access.stage_ == RemoteAccess::Stage::moving) return advance_move(access, allowance);
  if (access.closes_batch_ && !access.atomic_) {
    finish(access, {});
    return true;
  }
  // The owner answers in order, and flushes count on that being the order of the accesses.
  if (signals_owed_ > 0 || !served_.send(access, allowance)) return false;
  forget_if_revoked(*access.imported_);
  return true;
}

// Checks that an access which has had no effect yet may begin, and finds its mover. False if it has
// to wait for a fence or for the application's work on its memory.
Result<bool> Initiator::start(RemoteAccess& access, std::size_t& allowance) noexcept {
  if (!finished_below(access.behind_fence_)) return false;
  if (access.closes_batch_) FERRY_TRY(access.outcome_of_batch());
  const bool is_new = access.stage_ == RemoteAccess::Stage::queued;
  if (is_new && is_device_memory(access.local_memory_) && !access.readiness_)
    access.readiness_ = movers_.staging().wait_for(std::exchange(access.events_, {}));
  if (access.readiness_) {
    FERRY_TRY(const Move::Step step, access.readiness_->advance(allowance));
    if (step != Move::Step::done) return false;
    access.readiness_.reset();
  }
  ImportedKey& imported = *access.imported_;
  if (imported.revoked || (imported.is_direct() && !imported.has_permit())) {
    return Error(Errc::unauthorized,
                 "the key was revoked, or its owner has given this connection up");
  }
  const bool has_work =
      access.verb_ != RemoteAccess::Verb::open && (!access.closes_batch_ || access.atomic_);
  if (is_new && has_work && (!imported.is_served() || is_device_memory(access.local_memory_))) {
    AccessOrder order{access.verb_,         imported,       access.local_,
                      access.ranges_,       access.atomic_, access.atomic_offset_,
                      access.local_memory_, access.hold_};
    access.move_ = movers_.access(order);
  }
  access.stage_ = access.move_ ? RemoteAccess::Stage::moving : RemoteAccess::Stage::to_send;
  if (access.move_) ++imported.moves;
  return true;
}

// False if the queue has to wait for it.
bool Initiator::advance_move(RemoteAccess& access, std::size_t& allowance) noexcept {
  const auto step = access.move_->advance(allowance);
  if (!step) {
    finish(access, step.error());
  } else if (*step == Move::Step::pending) {
    return false;
  } else if (*step == Move::Step::declined) {
    drop_move(access);
    access.stage_ = RemoteAccess::Stage::to_send;
  } else if (access.move_->leaves_signal()) {
    access.owes_signal_ = true;
    ++signals_owed_;
    if (*step == Move::Step::done) keep_only_signal(access);
    issued_.push_back(access);
    finish_issued(allowance);
  } else {
    if (access.writes() && access.move_->needs_nudge()) note_written(*access.imported_);
    *step == Move::Step::issued ? issued_.push_back(access) : finish(access, {});
  }
  return true;
}

void Initiator::finish_issued(std::size_t& allowance) noexcept {
  while (RemoteAccess* access = issued_.front()) {
    if (access->stage_ == RemoteAccess::Stage::signal) {
      if (!send_signal(*access, allowance)) return;
      continue;
    }
    const auto step = access->move_->advance(allowance);
    if (step && *step != Move::Step::done) return;
    step && access->owes_signal_ ? keep_only_signal(*access)
                                 : finish(*access, step ? Result<void>() : step.error());
  }
}

// The data has moved, so only the signal remains to be sent: as a put with no ranges. It still
// counts as a move, which keeps the slot open so that the owner admits it.
void Initiator::keep_only_signal(RemoteAccess& access) noexcept {
  access.move_.reset();
  access.stage_ = RemoteAccess::Stage::signal;
  access.verb_ = RemoteAccess::Verb::put;
  access.ranges_ = {};
}

bool Initiator::send_signal(RemoteAccess& access, std::size_t& allowance) noexcept {
  if (!served_.send(access, allowance)) return false;
  access.owes_signal_ = false;
  --signals_owed_;
  drop_move(access);
  forget_if_revoked(*access.imported_);
  return true;
}

void Initiator::drop_move(RemoteAccess& access) noexcept {
  access.move_.reset();
  --access.imported_->moves;
}

void Initiator::finish(RemoteAccess& access, const Result<void>& outcome) noexcept {
  if (std::exchange(access.owes_signal_, false)) --signals_owed_;
  if (access.move_ || access.stage_ == RemoteAccess::Stage::signal) drop_move(access);
  access.unlink();
  forget_if_revoked(*access.imported_);
  access.conclude(outcome);
}

void Initiator::cancel(RemoteAccess& access, const Error& reason) noexcept {
  using Stage = RemoteAccess::Stage;
  const bool had_no_effect =
      access.stage_ == Stage::queued || access.stage_ == Stage::to_send ||
      (access.stage_ == Stage::sent && !access.writes() && !access.answer_began_);
  if (had_no_effect && !access.closes_batch_) static_cast<void>(interrupt(access, reason));
}

bool Initiator::interrupt(RemoteAccess& access, const Error& reason) noexcept {
  if ((access.move_ && !access.move_->can_stop()) ||
      (access.stage_ >= RemoteAccess::Stage::sending && !served_.release(access)))
    return false;
  finish(access, reason);
  wire_.request_turn();
  return true;
}

std::uint64_t Initiator::progress_of(const RemoteAccess& access) const noexcept {
  if (access.move_) return access.move_->progress();
  const bool lands = access.lands_at_ > 0;
  return access.steps() + (lands ? std::min(movers_.staging().landed(), access.lands_at_) : 0);
}

void Initiator::on_revoked(std::uint64_t slot) noexcept {
  ImportedKey* imported = imported_keys_.find(slot);
  if (imported == nullptr) return;
  imported->revoked = true;
  forget_if_revoked(*imported);
}

void Initiator::forget_if_revoked(ImportedKey& imported) noexcept {
  if (imported.revoked) imported_keys_.forget(imported);
}

void Initiator::end(const Error& ending) noexcept {
  imported_keys_.end();
  signals_owed_ = 0;
  served_.give_all_to(issued_);
  issued_.append(queue_);
  while (RemoteAccess* access = issued_.front()) {
    access->lost_ = access->writes() && !access->given_up_;
    if (access->lost_) ++lost_;
    access->conclude(ending);
  }
}

void Initiator::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.note("remote access", "waits for its turn", queue_.count());
  snapshot.note("remote access", "waits for the hardware that carries it", issued_.count());
  served_.add_to_snapshot(snapshot);
}

}  // namespace ferry::detail
