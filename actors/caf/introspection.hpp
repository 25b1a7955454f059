#pragma once

#include <vector>

#include "actors/caf/compat.hpp"

// What CAF knows about an actor or a message, and has no call for.

namespace ferry::detail {

/// Cheaper than `match_elements`, which would be a noticeable part of a small message's cost.
inline bool is_exit_or_down(const caf::message& message) {
#if CAF_MAJOR_VERSION == 0
  const std::uint32_t token = message.type_token();
  if (token != caf::make_type_token<caf::exit_msg>() &&
      token != caf::make_type_token<caf::down_msg>()) [[likely]]
    return false;
#endif
  return message.match_elements<caf::exit_msg>() || message.match_elements<caf::down_msg>();
}

using OnAwaited = std::function<void(const std::vector<caf::message_id>&)>;

/// Any thread. Calls `report` on the actor's own thread, between two of its messages, with the
/// answers that it has a handler for. It is never called for a blocking actor or a proxy.
void list_awaited_requests(const caf::strong_actor_ptr& actor, OnAwaited report);

/// Any thread. Whether the actor sleeps until its next message. Whatever is in its mailbox then is
/// what it has chosen to skip.
bool is_idle(const caf::strong_actor_ptr& actor);

}  // namespace ferry::detail
