#pragma once

#include <vector>

#include "tools/ferry/perf_payloads.hpp"
#include "tools/ferry/perf_plan.hpp"

// The two ends of each test. The client sends the plan, the server answers with an empty message or
// with its objection, and after the run with its outcome in the same form.

namespace ferry::tools {

inline constexpr Tag plan_tag = "plan";
inline constexpr Tag outcome_tag = "verdict";
inline constexpr Tag received_tag = "received";  ///< The server has had all that was sent so far.
inline constexpr Tag finished_tag = "finished";  ///< The client has had all that it wants.

struct Timing {
  double seconds = 0;

  /// Microseconds per message: half of each round trip, or the mean over each window.
  std::vector<float> samples;
};

Task<Result<Timing>> drive_tags(const Endpoint& server, const Plan& plan);
Task<Result<void>> follow_tags(const Endpoint& client, const Plan& plan);

Task<Result<Timing>> drive_active(const Endpoint& server, const Plan& plan);
Task<Result<void>> follow_active(const Endpoint& client, const Plan& plan);

Task<Result<Timing>> drive_calls(const Endpoint& server, const Plan& plan);
Task<Result<void>> follow_calls(const Endpoint& client, const Plan& plan);

Task<Result<Timing>> drive_memory(const Endpoint& server, const Plan& plan);
Task<Result<void>> follow_memory(const Endpoint& client, const Plan& plan);

Task<Result<Timing>> drive_actors(const Context& context, const Endpoint& server, const Plan& plan);
Task<Result<void>> follow_actors(const Context& context, const Endpoint& client, const Plan& plan);

inline Task<Result<Timing>> drive(const Context& context, const Endpoint& server,
                                  const Plan& plan) {
  if (plan.cuda != 0) server.worker().set_allocator(default_allocator, device_of(plan));
  if (is_between_actors(plan.test)) return drive_actors(context, server, plan);
  if (is_by_calls(plan.test)) return drive_calls(server, plan);
  if (is_one_sided(plan.test)) return drive_memory(server, plan);
  return plan.test < PerfTest::am_lat ? drive_tags(server, plan) : drive_active(server, plan);
}

inline Task<Result<void>> follow(const Context& context, const Endpoint& client, const Plan& plan) {
  if (plan.cuda != 0) client.worker().set_allocator(default_allocator, device_of(plan));
  if (is_between_actors(plan.test)) return follow_actors(context, client, plan);
  if (is_by_calls(plan.test)) return follow_calls(client, plan);
  if (is_one_sided(plan.test)) return follow_memory(client, plan);
  return plan.test < PerfTest::am_lat ? follow_tags(client, plan) : follow_active(client, plan);
}

}  // namespace ferry::tools
