#pragma once

#include <functional>
#include <vector>

#include "core/runtime/loop.hpp"

// The loops of local workers, which run on the calling thread whenever it waits. All loops of one
// thread are driven together, so that two local workers can talk to each other.

namespace ferry::detail {

/// Binds `loop` to this thread. When the thread ends, `request_stop` is called and the loop is
/// driven until it has stopped.
void add_local_loop(Ref<Loop> loop, Function<void()> request_stop);

std::vector<Ref<Loop>> local_loops();

/// Drives the loops until `done()` is true or none is left. If another thread makes `done()` true,
/// it must then interrupt the loops, which may be asleep.
void drive_local_loops(const std::function<bool()>& done);

/// Runs one turn of `loop`, without blocking.
std::size_t progress_local_loop(Loop& loop);

}  // namespace ferry::detail
