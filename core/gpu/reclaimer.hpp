#pragma once

#include <memory>

#include "ferry/detail/function.hpp"
#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// The reclaimer: a thread for calls that can wait for the GPU, such as freeing memory, so that no
// worker and no destructor blocks on them. It runs only while it has cleanups to do, and runs none
// while a stream is held. Once the process has begun to exit it runs no more, and their memory is
// left to the system.

namespace ferry::detail::gpu {

/// Any thread. Queues `cleanup`. Cleanups are run and destroyed one at a time, in order.
void later(Function<void()> cleanup);

/// Queues `cleanup` once `is_due` returns true, which is checked every millisecond. Other cleanups
/// do not wait for it.
void once(Function<bool()> is_due, Function<void()> cleanup);

/// The same for a condition that depends on another process, and so may take any time. It is
/// checked 20 times a second, and the exit of this process does not wait for it.
void once_peer_allows(Function<bool()> is_due, Function<void()> cleanup);

/// Announces cleanups that are not queued yet: `await_reclaimer` waits while the result lives.
std::shared_ptr<void> expect_cleanups();

/// Blocks until there are no cleanups, and none is expected. False if that takes longer than
/// `limit`.
bool await_reclaimer(Nanoseconds limit);

/// Whether a thread is in `await_reclaimer`, so that cleanups should not be put off.
bool is_reclaimer_awaited();

/// Before a stream is held. Holds that overlap would keep cleanups waiting for ever. So if those
/// have waited for a second, this waits up to a second for them, unless it runs on a worker. It
/// fails if too many are left.
Result<void> make_way_for_cleanups();

}  // namespace ferry::detail::gpu
