#pragma once

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// Whether `actor` is the pseudo-actor that sends a worker's `ferry::request`s. It has no mailbox.
bool is_requester_of_a_worker(const caf::strong_actor_ptr& actor);

}  // namespace ferry::detail
