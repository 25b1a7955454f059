#pragma once

#include <memory>

#include "ferry/detail/function.hpp"
#include "ferry/duration.hpp"

// A thread for the calls that can wait for the GPU, so that no worker and no destructor has to. It
// runs only while it has cleanups. Once the process has begun to exit it takes no more, and the
// memory that they hold is left to the system.

namespace ferry::detail::gpu {

/// Any thread. Cleanups run, and are destroyed, one after another in this order.
void later(Function<void()> cleanup);

/// The same once `is_due` holds. It is asked every millisecond, and holds no other cleanup back.
void once(Function<bool()> is_due, Function<void()> cleanup);

/// While this lives, more cleanups are to come.
std::shared_ptr<void> expect_cleanups();

/// Blocks until there are no cleanups, and none is expected. False if that takes longer than
/// `limit`.
bool await_reclaimer(Nanoseconds limit);

}  // namespace ferry::detail::gpu
