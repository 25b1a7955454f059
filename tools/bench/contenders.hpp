#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Each contender runs one case between two processes on loopback, and returns the seconds that one
// message took: half a round trip, or its share of a stream. They throw when they fail.

namespace ferry::bench {

enum class Link : std::uint8_t { shm, tcp };
enum class Pattern : std::uint8_t { ping_pong, stream, one_by_one };

enum class Verb : std::uint8_t { tag, active, put, get, pinned_actor, scheduled_actor };

inline constexpr int client_core = 0;
inline constexpr int server_core = 1;

struct Case {
  Link link;
  Pattern pattern;
  std::uint64_t size;
  std::uint64_t iters;
  Verb verb = Verb::tag;

  [[nodiscard]] std::uint64_t warmup() const noexcept { return iters < 10 ? 2 : iters / 10; }
};

/// `ferry perf` with more options and variables. `p99` asks for that percentile, not the mean.
struct Variant {
  std::vector<std::string> options = {};
  std::vector<std::string> environment = {};
  bool p99 = false;
};
double run_ferry(const Case& test, const Variant& variant = {});

/// Empty if there is no `ucx_perftest` on PATH.
std::string ucx_version();

/// What UCX says that it uses for tags on that link.
std::string ucx_transport(Link link);
double run_ucx(const Case& test);

/// A message that matches the last of `size` masked receives, with both ends in one process.
double run_ferry_match(const Case& test);
double run_ucx_match(const Case& test);

/// Opening `iters` endpoints to another process, 400 at a time, and flushing each.
double run_ferry_open(const Case& test);
double run_ucx_open(const Case& test);

/// A ping-pong of 8 bytes, in some surroundings.
enum class Beside : std::uint8_t { nothing, idle_peers, bulk, another_thread };
double run_ferry_beside(const Case& test, Beside what);

double run_caf_io(const Case& test);

std::string zeromq_version();
double run_zeromq(const Case& test);

/// A counter in a shared cache line each way, one core's cross-memory copy, and a bare socket.
double run_cache_line(const Case& test);
double run_cross_memory_copy(const Case& test);
double run_bare_socket(const Case& test);

}  // namespace ferry::bench
