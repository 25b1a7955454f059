#pragma once

#include "actors/endpoint/state.hpp"

namespace ferry::detail {

/// Any thread. Gives the delivery mode and nesting depth for an active message that the calling
/// code is about to send.
inline Routing routing_to(const EndpointState& endpoint, Delivery delivery, bool is_call) noexcept {
  if (!endpoint.session().has_lanes()) return {};
  // Handlers can pass plain messages back and forth for ever. Their depth wraps to 1 at half the
  // maximum, so that calls made from such a chain still have room to nest.
  const std::uint32_t depth = current_origin.depth;
  return {std::min(delivery, Delivery::high_priority),
          !is_call && depth > Routing::deepest / 2 ? 1 : depth};
}

}  // namespace ferry::detail
