#pragma once

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// A base for those of Ferry's own actors that repeat or count what they could not send. The loss
/// of their messages in a failed dial, or at a peer that is closing, is not reported.
struct QuietSender {};

inline bool is_quiet(const caf::strong_actor_ptr& sender) {
  return sender && dynamic_cast<QuietSender*>(sender->get()) != nullptr;
}

}  // namespace ferry::detail
