#pragma once

#include <vector>

#include "tools/ferry/perf_plan.hpp"

// The two ends of each test. The client sends the plan, the server answers with an empty message or
// with its objection, and after the run with a verdict in the same form.

namespace ferry::tools {

inline constexpr Tag plan_tag = "plan";
inline constexpr Tag verdict_tag = "verdict";

struct Timing {
  double seconds = 0;

  /// Microseconds per message: half of each round trip, or the mean over each window.
  std::vector<float> samples;
};

Task<Result<Timing>> drive(const Endpoint& server, const Plan& plan);
Task<Result<void>> follow(const Endpoint& client, const Plan& plan);

}  // namespace ferry::tools
