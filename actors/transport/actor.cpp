#include "actors/transport/actor.hpp"

#include "actors/context/runtime.hpp"
#include "actors/worker/state.hpp"

namespace ferry::detail {

InternalChildSpec TransportActor::child_spec(TransportState& state) {
  InternalChildSpec spec;
  spec.name = fmt::format("transport {}", state.name());
  spec.restart = Restart::permanent;
  spec.own_budget = own_restart_budget();
  spec.stop_deadline = stop_margin;
  spec.start = [&state]() -> Result<caf::actor> {
    FERRY_TRY(state.start());
    state.actor_.reset(state.worker_.context().runtime().spawn<TransportActor>(&state));
    return state.actor_.get();
  };
  spec.on_given_up = [&state](const Error& cause) { state.on_given_up(cause); };
  return spec;
}

TransportActor::TransportActor(caf::actor_config& config, TransportState* state)
    : PinnedActor(config, state->worker_.loop()), state_(*state) {}

caf::behavior TransportActor::make_behavior() {
  return {
      [this](describe_atom) { return Cell<TransportStatus>(state_.describe()); },
      [](children_atom) { return std::vector<Child>(); },
  };
}

void TransportActor::on_ended(const caf::error& reason) {
  state_.on_actor_exit(reason == caf::exit_reason::user_shutdown ? worker_stopped_error()
                                                                 : from_caf_error(reason));
}

}  // namespace ferry::detail
