#include "actors/endpoint/actor.hpp"

#include "actors/context/runtime.hpp"
#include "actors/endpoint/requests.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace detail {

InternalChildSpec EndpointActor::child_spec(EndpointState& state) {
  const ContextState& context = state.worker().context();
  InternalChildSpec spec;
  spec.name = "endpoint " + state.peer_address();
  spec.state = state.shared_from_this();
  spec.key = state.source().id();
  spec.stop_deadline = context.settings().close_timeout + stop_margin;
  spec.independent = true;
  spec.start = [&state, &context] {
    state.actor_.reset(context.runtime().spawn<EndpointActor>(state.shared_from_this()));
    return Result<caf::actor>(state.actor_.get());
  };
  return spec;
}

caf::behavior EndpointActor::make_behavior() {
  return message_requests(*this, *state_)
      .or_else(stream_requests(*this, *state_))
      .or_else(remote_memory_requests(*this, *state_));
}

void EndpointActor::on_ended(const caf::error& reason) {
  std::exchange(state_, nullptr)->session().abort(from_caf_error(reason));
}

// The actor exits as soon as the connection ends, so that monitors learn of it at once. Messages
// that had arrived must stay receivable, so a temporary actor answers each later request.
caf::actor EndpointActor::spawn_dead_letter_responder() {
  const auto state = state_after_exit_.lock();
  return state ? state->worker().context().runtime().spawn<EndpointActor>(state) : nullptr;
}

}  // namespace detail

caf::actor actor_of(const Endpoint& endpoint) {
  return detail::live(detail::Access::state(endpoint), "Endpoint").actor().get();
}

}  // namespace ferry
