#pragma once

#include "actors/endpoint/state.hpp"
#include "actors/supervision/supervising_actor.hpp"

namespace ferry::detail {

/// The actor of one connection. It exits when the connection ends, and is never restarted.
class EndpointActor final : public PinnedActor {
 public:
  /// The spec by which the worker starts and stops this actor.
  static InternalChildSpec child_spec(EndpointState& state);

  EndpointActor(caf::actor_config& config, std::shared_ptr<EndpointState> state)
      : PinnedActor(config, state->loop()), state_(std::move(state)), state_after_exit_(state_) {}

  caf::behavior make_behavior() override;

 private:
  void on_stop_request() override { state_->close_in_background(); }
  void on_ended(const caf::error& reason) override;
  caf::actor spawn_dead_letter_responder() override;

  std::shared_ptr<EndpointState> state_;
  std::weak_ptr<EndpointState> state_after_exit_;
};

}  // namespace ferry::detail
