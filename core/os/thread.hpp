#pragma once

#include <thread>

#include "ferry/detail/function.hpp"
#include "ferry/result.hpp"

// Starting threads, with failure as an error and not an exception.

namespace ferry::detail {

/// `name` has at most 15 characters. The thread keeps its creator's signal mask, because the
/// processes that user code starts on it inherit that mask too.
Result<std::thread> start_thread(const char* name, Function<void()> body);

/// Checks that `count` more threads could run at once, by starting that many and joining them.
Result<void> check_room_for_threads(std::size_t count);

}  // namespace ferry::detail
