#pragma once

#include <sys/types.h>

#include "transports/mover.hpp"

namespace ferry::detail::shm {

/// Pool hand-over: a buffer from the sender's shared pool becomes the receiver's, with no copy. A
/// receive that brings its own buffer copies out of it once. `peer` is the other side's process.
std::shared_ptr<Mover> make_pool_mover(pid_t peer);

}  // namespace ferry::detail::shm
