#pragma once

#include "actors/caf/compat.hpp"
#include "core/runtime/loop.hpp"

namespace ferry::detail {

/// A CAF actor that runs on one loop's thread. Its messages pass through the loop's inbox, which
/// also carries the calls that other threads make on handles. Messages and calls therefore stay in
/// one order, and a direct call can first run everything that was sent before it. The actor's
/// handlers run no user code.
///
/// An exit message with `user_shutdown` asks the actor to stop in an orderly way. A normal exit
/// message is ignored, and any other ends the actor at once.
class PinnedActor : public caf::event_based_actor {
 public:
  PinnedActor(caf::actor_config& config, Loop& loop);

  Enqueued enqueue(caf::mailbox_element_ptr element, CafContext* context) final;
  using caf::event_based_actor::enqueue;
  void launch(CafContext* context, bool lazy, bool hide) final;

  /// Makes the actor exit with `reason`. Unlike `quit`, it works outside the actor's handlers.
  void finish(const caf::error& reason);

 protected:
  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }

  /// Handles a message immediately. Call it on the loop's thread.
  void deliver(caf::mailbox_element_ptr element);

  virtual void on_stop_request() { quit(caf::exit_reason::user_shutdown); }

  /// Called once, before monitors are notified of the exit.
  virtual void on_ended(const caf::error& reason) = 0;

  /// Called for a message that arrives after the exit. Returns an actor that handles this one
  /// message and then exits, or null to let CAF bounce the message.
  virtual caf::actor spawn_dead_letter_responder() { return nullptr; }

 private:
  /// CAF schedules a receiving actor on the execution context that is passed with the message. This
  /// context runs the actor immediately, on the calling thread.
  struct Inbound final : Runner {
    using Runner::Runner;
    void run(caf::resumable* actor) override;
  };

  void on_exit() final;

  Ref<Loop> loop_;
  Inbound inbound_;
  bool finishing_ = false;
  bool exited_ = false;
};

}  // namespace ferry::detail
