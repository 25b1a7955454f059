#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Each contender runs one case between two processes on loopback, and returns the seconds that one
// message took: half a round trip, or its share of a stream. They throw when they fail.

namespace ferry::bench {

enum class Link : std::uint8_t { shm, tcp };
enum class Pattern : std::uint8_t { ping_pong, stream, one_by_one };

enum class Verb : std::uint8_t { tag, active, put, get, pinned_actor, scheduled_actor };

/// The plain loops, and their names on a command line.
enum class Loop : std::uint8_t {
  stream,
  echo,
  one_call,
  many_calls,
  items,
  item_echo,
  one_typed_call,
  many_typed_calls
};
inline constexpr std::array<std::string_view, 8> loop_names{
    "stream", "echo",      "one-call",       "many-calls",
    "items",  "item-echo", "one-typed-call", "many-typed-calls"};
inline constexpr std::size_t calls_in_flight = 32;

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

struct Conditions {
  bool beside_bulk = false;  ///< Messages of 16 MiB go to the same peer meanwhile.
  bool cross_memory_attach = true;
};
double run_plain_loop(const Case& test, Loop loop, Conditions conditions = {});

/// The echo by `wait()` on the main thread. This one returns the median, not the mean.
enum class WorkerKind : std::uint8_t { local, spawned };
double run_plain_waits(const Case& test, WorkerKind kind);

/// Empty if there is no `ucx_perftest` on PATH.
std::string ucx_version();

/// What UCX says that it uses for tags on that link.
std::string ucx_transport(Link link);
double run_ucx(const Case& test);

/// On shared memory, with no cross-memory attach.
double run_ucx_without_cma(const Case& test);

/// A message that matches the last of `size` masked receives, with both ends in one process.
double run_ferry_match(const Case& test);
double run_ucx_match(const Case& test);

/// Opening `iters` endpoints to another process, 400 at a time, and flushing each.
double run_ferry_open(const Case& test);
double run_ucx_open(const Case& test);

/// A ping-pong of 8 bytes, while that many other connections between the two are idle.
double run_ferry_with_idle_peers(const Case& test, std::uint64_t idle_peers);

double run_caf_io(const Case& test);

std::string zeromq_version();
double run_zeromq(const Case& test);

/// Calls over TCP, whatever the link: one at a time for a ping-pong, and else `calls_in_flight`.
std::string grpc_version();
double run_grpc(const Case& test);
/// One call with a stream of requests.
double run_grpc_stream(const Case& test);

/// A counter in a shared cache line each way, one core's cross-memory copy, and a bare socket.
double run_cache_line(const Case& test);
double run_cross_memory_copy(const Case& test);
double run_bare_socket(const Case& test);

}  // namespace ferry::bench
