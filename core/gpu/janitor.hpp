#pragma once

#include "ferry/detail/function.hpp"

// A thread for the calls that can wait for the GPU, so that no worker and no destructor has to. It
// runs only while it has chores. Once the process has begun to exit it takes no more, and the
// memory that they hold is left to the system.

namespace ferry::detail::gpu {

/// Any thread. Chores run, and are destroyed, one after another in this order.
void later(Function<void()> chore);

/// Blocks until the chores that were given before have run.
void await_chores();

}  // namespace ferry::detail::gpu
