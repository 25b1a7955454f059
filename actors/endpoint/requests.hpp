#pragma once

#include "actors/caf/compat.hpp"

// The typed messages of an endpoint actor; docs/actors.md lists them. Each handler makes the call
// that a handle would make, and answers when its future is ready. `endpoint` must outlive them.

namespace ferry::detail {

class EndpointState;

/// Tagged and active messages, and the calls on the connection as a whole.
caf::message_handler message_requests(caf::event_based_actor& self, EndpointState& endpoint);

caf::message_handler stream_requests(caf::event_based_actor& self, EndpointState& endpoint);

caf::message_handler remote_memory_requests(caf::event_based_actor& self, EndpointState& endpoint);

}  // namespace ferry::detail
