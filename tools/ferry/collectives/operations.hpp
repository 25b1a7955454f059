#pragma once

#include "tools/ferry/perf_tests.hpp"

namespace ferry::tools {

struct CollectiveRun {
  Timing timing;      ///< The seconds are the slowest rank's.
  EndpointInfo link;  ///< Only on rank 0: its connection to rank 1.
};

/// One rank's part in one plan.
Task<Result<CollectiveRun>> measure_collective(const Group& group, const Plan& plan);

}  // namespace ferry::tools
