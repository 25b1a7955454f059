#include "services/cluster/membership/probe.hpp"

#include <sys/stat.h>

#include <fstream>

#include "actors/worker/state.hpp"
#include "actors/worker/worker_address.hpp"
#include "core/os/hosts.hpp"
#include "core/runtime/waits.hpp"

namespace ferry::detail {
namespace {

constexpr int most_probe_dials = 6;

/// A living worker rejects a greeting that names none of its groups with `not_found`. So a probe
/// opens no connection that either side could start to use.
constexpr const char* probe_greeting = "probe";

// `refused` alone proves nothing: it also stands for a busy listener and an unreachable network.
bool shows_worker_has_gone(const Error& error) {
  return error.error_code() == std::errc::connection_refused ||
         (error.code() == Errc::refused &&
          error.message().ends_with("the worker of that address has gone"));
}

}  // namespace

std::string own_network() {
  std::string boot;
  struct stat space{};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      ::stat("/proc/thread-self/ns/net", &space) != 0)
    return {};
  return fmt::format("{}/{}", boot, space.st_ino);
}

// It takes two refusals in a row, because a listener's port is closed for a moment when the
// listener restarts. Other failures are tried again, because a dying process may still accept.
Task<Liveness> probe_member(WorkerState& worker, MemberRecord member) {
  const auto address = WorkerAddress::from_bytes(member.address);
  if (!address) co_return Liveness::unknown;
  if (is_loopback(fields_of(*address).socket) &&
      (member.network.empty() || member.network != own_network()))
    co_return Liveness::unknown;
  bool was_refused = false;
  Nanoseconds pause = std::chrono::milliseconds(10);
  for (int dials = 0; dials < most_probe_dials; ++dials, pause *= 2) {
    auto dialling =
        connect_by_address(worker, *address, probe_greeting).timeout(std::chrono::seconds(1));
    const auto connection = co_await std::move(dialling);
    if (connection || connection.error().code() == Errc::not_found) co_return Liveness::alive;
    if (connection.error().code() == Errc::timed_out) break;
    const bool is_refused = shows_worker_has_gone(connection.error());
    if (std::exchange(was_refused, is_refused) && is_refused)
      co_return member.fast_failover ? Liveness::dead : Liveness::unknown;
    if (!co_await sleep_until(worker.loop(), Clock::now() + pause)) break;
  }
  co_return Liveness::unknown;
}

}  // namespace ferry::detail
