#pragma once

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// Whether it is the sender of a worker's `ferry::request`s, which has no mailbox.
bool is_requester_of_a_worker(const caf::strong_actor_ptr& actor);

}  // namespace ferry::detail
