#pragma once

#include "actors/caf/compat.hpp"

namespace ferry::detail {

class WorkerState;

/// On the thread of `caller`. If `actor` is pinned to a worker of that context, the worker calls
/// `check` before each of the actor's messages. An empty `check` removes it, which must be done
/// before the actor's last handle goes.
void set_message_check(WorkerState& caller, const caf::strong_actor_ptr& actor,
                       const std::function<void()>& check);

}  // namespace ferry::detail
