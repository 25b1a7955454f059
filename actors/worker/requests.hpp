#pragma once

#include "actors/caf/compat.hpp"

// The typed messages of a worker actor; docs/actors.md lists them. Each handler makes the call that
// a handle would make, and answers when its future is ready. `worker` must outlive them.

namespace ferry::detail {

class WorkerState;

caf::message_handler worker_requests(caf::event_based_actor& self, WorkerState& worker);

/// For the regions that this worker serves.
caf::message_handler region_requests(caf::event_based_actor& self, WorkerState& worker);

}  // namespace ferry::detail
