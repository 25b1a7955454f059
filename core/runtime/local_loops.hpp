#pragma once

#include <functional>
#include <vector>

#include "core/runtime/loop.hpp"

// The loops that run on the calling thread, whenever it waits. All of them are driven together, so
// that two local workers can talk to each other.

namespace ferry::detail {

/// Binds `loop` to this thread. When the thread ends, `request_stop` is called and the loop is
/// driven until it has stopped.
void add_local_loop(Ref<Loop> loop, Function<void()> request_stop);

std::vector<Ref<Loop>> local_loops();

/// Returns when `done()` holds, or no local loop is left. Another thread that makes it hold must
/// then interrupt the loops.
void drive_local_loops(const std::function<bool()>& done);

/// One turn of one of them.
std::size_t progress_local_loop(Loop& loop);

}  // namespace ferry::detail
