#pragma once

#include "core/runtime/loop.hpp"
#include "ferry/callback.hpp"

// The application's callbacks on a loop. Any thread may add one. An exception is logged, and ends
// that callback.

namespace ferry::detail {

Callback call_once(Loop& loop, Function<void()> callback);
Callback call_each_turn(Loop& loop, Function<bool()> callback);

}  // namespace ferry::detail
