#pragma once

#include <vector>

#include "actors/caf/compat.hpp"
#include "actors/caf/content.hpp"

// Queries about actors and messages for which CAF has no public interface.

namespace ferry::detail {

/// Compares type tokens first where CAF has them, because `match_elements` alone would be a
/// noticeable part of a small message's cost.
inline bool is_exit_or_down(const Content& message) {
#if CAF_MAJOR_VERSION == 0
  const std::uint32_t token = message.type_token();
  if (token != caf::make_type_token<caf::exit_msg>() &&
      token != caf::make_type_token<caf::down_msg>()) [[likely]]
    return false;
#endif
  return message.match_elements<caf::exit_msg>() || message.match_elements<caf::down_msg>();
}

/// Like `==`, but with no call into CAF for copies of one id, or for two empty ids.
inline bool is_same_node(const caf::node_id& left, const caf::node_id& right) {
  return left.operator->() == right.operator->() || left == right;
}

using OnAwaited = std::function<void(const std::vector<caf::message_id>&)>;

/// Any thread. Calls `report` on the actor's own thread, between two of its messages, with the ids
/// of the responses that the actor still awaits. For a blocking actor or a proxy, `report` is never
/// called.
void list_awaited_requests(const caf::strong_actor_ptr& actor, OnAwaited report);

/// Any thread. Whether the actor is asleep, waiting for its next message. If so, any message still
/// in its mailbox is one that the actor has chosen to skip.
bool is_idle(const caf::strong_actor_ptr& actor);

}  // namespace ferry::detail
