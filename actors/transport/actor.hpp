#pragma once

#include "actors/supervision/supervising_actor.hpp"
#include "actors/transport/state.hpp"

namespace ferry::detail {

/// One run of a transport, from its start until it fails or its worker stops.
class TransportActor final : public PinnedActor {
 public:
  /// How its worker starts it, and restarts it after any exit.
  static InternalChildSpec child_spec(TransportState& state);

  TransportActor(caf::actor_config& config, TransportState* state);

  caf::behavior make_behavior() override;

 private:
  void on_ended(const caf::error& reason) override;

  TransportState& state_;
};

}  // namespace ferry::detail
