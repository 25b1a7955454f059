#pragma once

#include <vector>

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// The context in which to enqueue messages, for a caller that wants few of them to wake an actor
/// on CAF's scheduler. That costs as much as a dozen messages, and a thread that is woken for one
/// has emptied the mailbox before the next is there. Pinned actors and proxies do not use it.
class WakeUps final : public Runner {
 public:
  using Runner::Runner;

  /// Whether a message has woken an actor since the last call.
  bool take_any() noexcept { return std::exchange(any_, false); }

  /// Wakes the actors that `enqueue_all` sends to only when it has returned. They can handle
  /// nobody's messages until then, so it must not wait for anything.
  template <class F>
  void after(F enqueue_all) {
    putting_off_ = true;
    enqueue_all();
    putting_off_ = false;
    for (caf::resumable* actor : put_off_) schedule_on_system(actor);
    put_off_.clear();
  }

 private:
  void run(caf::resumable* actor) override {
    any_ = true;
    putting_off_ ? put_off_.push_back(actor) : schedule_on_system(actor);
  }

  std::vector<caf::resumable*> put_off_;
  bool putting_off_ = false;
  bool any_ = false;
};

}  // namespace ferry::detail
