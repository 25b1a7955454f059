#pragma once

#include "actors/endpoint/state.hpp"

// Sends and receives for collectives that need no operation: each does all of its work at once, or
// nothing. They are for the worker's thread, and do not run its inbox.

namespace ferry::detail {

/// The peer is waiting for the message, so it is not left to be gathered with later ones.
[[gnu::always_inline]] inline bool send_directly(EndpointState& peer, Tag tag,
                                                 Part payload) noexcept {
  if (!peer.session().try_send(tag, payload)) return false;
  peer.link()->send_gathered();
  return true;
}

/// Polls the link for a moment if the worker has nothing else to do. If the next frame is the
/// message, `take(payload)` gets it where it has arrived, and may return false to leave it there.
template <class Take>
[[gnu::always_inline]] inline bool receive_directly(EndpointState& peer, Tag tag,
                                                    Take take) noexcept {
  Link* link = peer.link();
  if (link == nullptr) return false;
  link->await_frame();
  const auto store = [&](Tag /*tag*/, Part payload)
                         __attribute__((always_inline)) { return take(payload); };
  return peer.session().try_receive(*link, tag, store) != 0;
}

}  // namespace ferry::detail
