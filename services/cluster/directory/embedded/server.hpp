#pragma once

#include "core/runtime/loop.hpp"
#include "ferry/worker.hpp"

namespace ferry::detail::directory {

/// `host_directory`. `loop` is the worker's.
Future<Listener> serve(const Worker& worker, Loop& loop, std::string_view address);

}  // namespace ferry::detail::directory
