#pragma once

#include "actors/listener/state.hpp"
#include "actors/supervision/supervising_actor.hpp"

namespace ferry::detail {

/// The actor of a listener. It lives while the listening socket is open; a restart makes a new one.
class ListenerActor final : public PinnedActor {
 public:
  /// The spec by which the worker starts this actor, and restarts it on the same address after a
  /// failure.
  static InternalChildSpec child_spec(ListenerState& state);

  ListenerActor(caf::actor_config& config, std::shared_ptr<ListenerState> state)
      : PinnedActor(config, state->loop()), state_(std::move(state)) {}

  caf::behavior make_behavior() override;

 private:
  void on_ended(const caf::error& reason) override;

  std::shared_ptr<ListenerState> state_;
};

}  // namespace ferry::detail
