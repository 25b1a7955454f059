#pragma once

#include "actors/supervision/supervising_actor.hpp"
#include "actors/transport/state.hpp"

namespace ferry::detail {

/// The actor of a transport. It lives until the transport fails or its worker stops; a restart
/// makes a new one.
class TransportActor final : public PinnedActor {
 public:
  /// The spec by which the worker starts this actor, and restarts it after any exit.
  static InternalChildSpec child_spec(TransportState& state);

  TransportActor(caf::actor_config& config, TransportState* state);

  caf::behavior make_behavior() override;

 private:
  void on_ended(const caf::error& reason) override;

  TransportState& state_;
};

}  // namespace ferry::detail
