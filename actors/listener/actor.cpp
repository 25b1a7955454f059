#include "actors/listener/actor.hpp"

#include "actors/caf/responses.hpp"
#include "actors/context/runtime.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace detail {

// The spec shares ownership of `state`, so its callbacks can safely capture a reference.
InternalChildSpec ListenerActor::child_spec(ListenerState& state) {
  InternalChildSpec spec;
  spec.name = "listener";
  spec.state = state.shared_from_this();
  spec.restart = Restart::transient;
  spec.own_budget = own_restart_budget();
  spec.stop_deadline = stop_margin;
  spec.independent = true;
  spec.start = [&state]() -> Result<caf::actor> {
    FERRY_TRY(state.open_socket());
    ActorRuntime& runtime = state.worker_->context().runtime();
    state.actor_.reset(runtime.spawn<ListenerActor>(state.shared_from_this()));
    return state.actor_.get();
  };
  spec.is_wanted = [&state] { return !state.stop_requested_; };
  spec.on_given_up = [&state](const Error& cause) { state.given_up_ = cause; };
  spec.on_gone = [&state] { state.on_gone(); };
  return spec;
}

caf::behavior ListenerActor::make_behavior() {
  return {
      [this](accept_atom) { detail::respond(*this, state_->handle().accept()); },
      [this](close_atom) { detail::respond(*this, state_->handle().close()); },
  };
}

void ListenerActor::on_ended(const caf::error& /*reason*/) {
  std::exchange(state_, nullptr)->close_socket();
}

}  // namespace detail

caf::actor actor_of(const Listener& listener) {
  return detail::live(detail::Access::state(listener), "Listener").actor().get();
}

}  // namespace ferry
