#pragma once

#include <sys/types.h>

#include <memory>

#include "transports/peer_presence.hpp"
#include "transports/shm/segment.hpp"

namespace ferry::detail::shm {

/// Makes an object that tells whether the peer on `segment` has closed its link or exited. Returns
/// null if `process` is 0, as it is for a peer in an outer pid namespace.
std::shared_ptr<PeerPresence> presence_of(pid_t process, const Segment& segment);

}  // namespace ferry::detail::shm
