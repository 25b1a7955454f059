#pragma once

#include <sys/types.h>

#include "core/runtime/loop.hpp"
#include "transports/mover.hpp"
#include "transports/shm/segment.hpp"

namespace ferry::detail::shm {

/// Remote accesses as loads and stores: the initiator maps the file of a region that is in shared
/// memory. `peer` is the process at the other side of `segment`.
std::shared_ptr<Mover> make_region_mover(Loop& loop, pid_t peer, const Segment& segment);

}  // namespace ferry::detail::shm
