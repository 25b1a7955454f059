#pragma once

#include <vector>

#include "actors/caf/compat.hpp"

// What CAF knows about an actor of this node, and has no call for.

namespace ferry::detail {

using OnAwaited = std::function<void(const std::vector<caf::message_id>&)>;

/// Any thread. Calls `report` on the actor's own thread, between two of its messages, with the
/// answers that it has a handler for. It is never called for a blocking actor or a proxy.
void list_awaited_requests(const caf::strong_actor_ptr& actor, OnAwaited report);

/// Any thread. Whether the actor sleeps until its next message. Whatever is in its mailbox then is
/// what it has chosen to skip.
bool is_idle(const caf::strong_actor_ptr& actor);

}  // namespace ferry::detail
