#pragma once

#include <string>
#include <vector>

#include "ferry/description.hpp"
#include "ferry/duration.hpp"

// The JSON that answers `ferry top`; docs/wire-format.md has its fields. Every list and text in it
// is cut to a limit.

namespace ferry::detail::top {

/// The object for a worker that has described itself at `time`.
std::string report_on_worker(WorkerInfo info, TimePoint time);

/// The object for a worker that has left a question unanswered for `silence`.
std::string report_on_held_worker(std::uint64_t id, bool local, Nanoseconds silence);

/// The whole answer, from the workers' objects.
std::string report_on_process(const std::vector<std::string>& workers);

}  // namespace ferry::detail::top
