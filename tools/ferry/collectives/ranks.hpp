#pragma once

#include "tools/ferry/perf_plan.hpp"

namespace ferry::tools {

/// Runs the plans of a collective's test. The command is rank 0: it starts the other ranks, which
/// come here too, and it alone reports figures and failures.
Result<void> run_ranks(const PerfArguments& arguments, const std::vector<Plan>& plans);

}  // namespace ferry::tools
