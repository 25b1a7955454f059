#pragma once

#include <cstdint>
#include <string_view>

#include "ferry/ferry.hpp"
#include "tools/ferry/commands.hpp"

namespace ferry::tools {

/// Client and server exchange these numbers, so a new test goes at the end.
enum class PerfTest : std::uint8_t {
  tag_lat,
  tag_bw,
  am_lat,
  am_bw,
  put_lat,
  put_bw,
  get_bw,
  actor_lat,
  actor_bw,
  call_lat,
  call_bw,
  allreduce,
  broadcast,
  alltoall
};

std::string_view name_of(PerfTest test);

constexpr bool is_ping_pong(PerfTest test) {
  return test == PerfTest::tag_lat || test == PerfTest::am_lat || test == PerfTest::put_lat ||
         test == PerfTest::actor_lat || test == PerfTest::call_lat;
}
constexpr bool is_one_sided(PerfTest test) {
  return test >= PerfTest::put_lat && test <= PerfTest::get_bw;
}
constexpr bool is_between_actors(PerfTest test) {
  return test == PerfTest::actor_lat || test == PerfTest::actor_bw;
}
constexpr bool is_by_calls(PerfTest test) {
  return test == PerfTest::call_lat || test == PerfTest::call_bw;
}
constexpr bool is_collective(PerfTest test) {
  return test >= PerfTest::allreduce && test <= PerfTest::alltoall;
}

inline constexpr std::uint64_t most_ranks = 256;

/// A run, as the client sends it to the server.
struct Plan {
  static constexpr std::int16_t any_core = -1;

  std::uint64_t size = 0;
  std::uint64_t iters = 0;
  std::uint64_t warmup = 0;
  std::uint64_t window = 0;
  std::uint64_t id = 0;  ///< Of its active messages, apart from those of other clients.
  std::int16_t client_core = any_core;
  std::int16_t server_core = any_core;
  std::uint8_t verify = 0;
  std::uint8_t pool = 0;
  std::uint8_t scheduled = 0;
  std::uint8_t cuda = 0;
  std::uint16_t ranks = 0;  ///< Of a collective.
  std::array<std::uint8_t, 4> unused{};
  PerfTest test{};
  IdleMode progress{};
};

/// One for each size. They have everything but `progress`, which comes from the config.
Result<std::vector<Plan>> make_plans(const PerfArguments& arguments);

/// The `count` numbers of `--cpus`.
Result<std::vector<std::int16_t>> read_cores(std::string text, std::size_t count);

/// Checks the limits, on both ends.
Result<void> check(const Plan& plan);

Config config_from(const PerfArguments& arguments);
IdleMode idle_mode_of(const Context& context);

}  // namespace ferry::tools

template <>
inline constexpr bool ferry::enable_wire_safe<ferry::tools::Plan> = true;
