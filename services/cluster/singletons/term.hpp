#pragma once

#include <mutex>

#include "actors/caf/compat.hpp"
#include "services/cluster/membership/boot_clock.hpp"

namespace ferry::detail {

/// The time during which a member may run one incarnation of a singleton. Once it is over it stays
/// over, and its actor has been sent a kill that overtakes the mailbox. Every call works from any
/// thread.
class Term : Immovable {
 public:
  explicit Term(BootClock::Time deadline) noexcept : deadline_(deadline) {}

  /// Ends the term if its deadline has passed. Returns whether it is over.
  bool check() {
    const std::lock_guard lock(mutex_);
    return check_locked();
  }

  [[nodiscard]] BootClock::Time deadline() {
    const std::lock_guard lock(mutex_);
    return deadline_;
  }

  void extend(BootClock::Time deadline) {
    const std::lock_guard lock(mutex_);
    if (!check_locked()) deadline_ = std::max(deadline_, deadline);
  }

  void end() {
    const std::lock_guard lock(mutex_);
    deadline_ = {};
    check_locked();
  }

  void set_actor(const caf::strong_actor_ptr& actor) {
    const std::lock_guard lock(mutex_);
    actor_ = actor;
    check_locked();
  }

 private:
  // The kill is sent under the lock, so it is in the mailbox by the time any caller returns true.
  bool check_locked() {
    if (BootClock::now() < deadline_) return false;
    if (const auto actor = std::exchange(actor_, nullptr)) {
      deliver(actor, nullptr, caf::make_message_id(caf::message_priority::high),
              caf::make_message(caf::exit_msg{{}, caf::exit_reason::kill}));
    }
    return true;
  }

  std::mutex mutex_;
  BootClock::Time deadline_;
  caf::strong_actor_ptr actor_;
};

}  // namespace ferry::detail
