#pragma once

#include "actors/caf/compat.hpp"
#include "core/runtime/loop.hpp"

namespace ferry::detail {

/// A CAF actor that runs on one loop's thread. Its messages go through that loop's inbox, and are
/// handled as they come out. So they keep one order with each other and with the calls of handles,
/// and a direct call can first run all that came before it. Its handlers run no user code.
///
/// An exit message with `user_shutdown` asks it to stop; any other but a normal one ends it.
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

  /// On the loop's thread.
  void deliver(caf::mailbox_element_ptr element);

  virtual void on_stop_request() { quit(caf::exit_reason::user_shutdown); }

  /// Called once, before monitors hear of the exit.
  virtual void on_ended(const caf::error& reason) = 0;

  /// An actor to handle a message that comes after the exit, or null to let it bounce. The heir
  /// handles that message only.
  virtual caf::actor spawn_dead_letter_responder() { return nullptr; }

 private:
  /// CAF runs a receiver on its sender's context. This one runs the actor here and now.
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
