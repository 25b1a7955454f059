#pragma once

#include "actors/context/state.hpp"
#include "actors/supervision/supervising_actor.hpp"

namespace ferry::detail {

/// The root of the supervision tree. Its children are the workers, which are never restarted.
class ContextActor final : public SupervisingActor {
 public:
  ContextActor(caf::actor_config& config, std::shared_ptr<ContextState> state)
      : SupervisingActor(config, state->loop()), state_(std::move(state)) {}

  /// Call it on the context's loop. If the context is already stopping, the worker is stopped too.
  void supervise_worker(const caf::actor& worker, Nanoseconds close_timeout);

  caf::behavior make_behavior() override { return supervision_requests(); }

 private:
  void on_ended(const caf::error& reason) override;

  std::shared_ptr<ContextState> state_;
};

}  // namespace ferry::detail
