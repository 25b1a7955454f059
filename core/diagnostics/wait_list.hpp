#pragma once

#include <vector>

#include "core/diagnostics/listed_wait.hpp"
#include "ferry/description.hpp"

namespace ferry::detail {

/// On the executor's thread. The waits of the application's tasks, and those in `listed` that none
/// of them awaits. What it asks of other executors shows in a later call.
std::vector<WaitInfo> waits_on(const Executor& executor, const List<ListedWait>& listed);

/// A few dozen entries at most, the oldest first. Like waits become one, which has their number
/// before `who`, and the age of the oldest.
std::vector<WaitInfo> summarize_waits(std::vector<WaitInfo> waits);

}  // namespace ferry::detail
