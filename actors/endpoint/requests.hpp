#pragma once

#include "actors/caf/compat.hpp"
#include "actors/supervision/actor_ref.hpp"

// The typed messages of Ferry's actors. Each handler makes the call that a handle would make, and
// answers when its future is ready. The state must outlive the handlers.

namespace ferry::detail {

caf::message_handler requests_for(caf::event_based_actor& self, WorkerState& worker);
caf::message_handler requests_for(caf::event_based_actor& self, ListenerState& listener);
caf::message_handler requests_for(caf::event_based_actor& self, EndpointState& endpoint);

}  // namespace ferry::detail
