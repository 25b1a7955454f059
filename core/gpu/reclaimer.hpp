#pragma once

#include <memory>

#include "ferry/detail/function.hpp"
#include "ferry/duration.hpp"

// A thread for the calls that can wait for the GPU, so that no worker and no destructor has to. It
// runs only while it has chores. Once the process has begun to exit it takes no more, and the
// memory that they hold is left to the system.

namespace ferry::detail::gpu {

/// Any thread. Chores run, and are destroyed, one after another in this order.
void later(Function<void()> chore);

/// The same once `is_due` holds. It is asked every millisecond, and holds no other chore back.
void once(Function<bool()> is_due, Function<void()> chore);

/// While this lives, more chores are to come.
std::shared_ptr<void> expect_chores();

/// Blocks until there are no chores, and none is expected. False if that takes longer than `limit`.
bool await_chores(Nanoseconds limit);

}  // namespace ferry::detail::gpu
