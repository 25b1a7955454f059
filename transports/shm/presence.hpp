#pragma once

#include <sys/types.h>

#include <memory>

#include "transports/peer_presence.hpp"
#include "transports/shm/segment.hpp"

namespace ferry::detail::shm {

/// For the other side of `segment`. Null if `process` is 0, as for one in an outer pid namespace.
std::shared_ptr<PeerPresence> presence_of(pid_t process, const Segment& segment);

}  // namespace ferry::detail::shm
