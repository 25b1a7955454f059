// How long a named actor is away when its node is killed or frozen.

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <list>
#include <thread>

#include "tools/bench/cluster/cases.hpp"

namespace ferry::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t failover_rounds = 7;
constexpr auto failover_lease = 1000ms;
constexpr auto allowed_beyond_detection = 500ms;

/// Asks without a pause, but for a millisecond after a failure. A request to a frozen node fails
/// only when the cluster has lost that node.
std::int64_t await_answer(const NameRef<>& service) {
  while (true) {
    if (const auto process = service.request<std::int64_t>(true).wait()) return *process;
    std::this_thread::sleep_for(1ms);
  }
}

/// Each round has its own name for the service, which is also the label of its hosts.
Milliseconds time_away(const DirectoryProcess& directory, std::size_t round, bool singleton,
                       bool frozen) {
  const std::string name = fmt::format("service {}", round);
  std::list<tools::Process> hosts;
  while (hosts.size() < 2) {
    next_line(hosts.emplace_back(std::vector<std::string>{tools::own_program(), "--host",
                                                          directory.address(), name,
                                                          singleton ? "singleton" : "child"}));
  }
  const Member client({.directory = directory.address(), .lease = failover_lease});
  if (!singleton) {
    const auto start = [cluster = &client.cluster, name] {
      return cluster->spawn({.labels = {{"hosts", name}}, .publish_as = name}, "echo", 0);
    };
    spawn_supervisor(client.worker, {.children = {{.name = "service", .start = start}}})
        .wait()
        .expect("start the supervisor");
  }
  const NameRef<> service = client.cluster.follow(name);
  const std::int64_t first = await_answer(service);
  const auto victim = std::ranges::find(hosts, first, &tools::Process::id);
  // The freezes are spread over the time between two renewals of the lease.
  if (frozen) std::this_thread::sleep_for(round * 50ms);

  const auto fault = Clock::now();
  victim->signal(frozen ? SIGSTOP : SIGKILL);
  while (await_answer(service) == first) {
  }
  const Milliseconds away = Clock::now() - fault;
  victim->signal(SIGKILL);
  static_cast<void>(client.worker.clone().close().wait());
  return away;
}

}  // namespace

void run_failover_host(const std::string& directory, const std::string& name, bool singleton) {
  const Member host({.directory = directory, .labels = {{"hosts", name}}, .lease = failover_lease});
  const auto start = [&host](std::uint64_t) { return spawn(host.context, echo, 0); };
  if (singleton) host.cluster.singleton(name, start).wait().expect("offer the singleton");
  std::cout << "ready\n" << std::flush;
  await_signal();
}

void measure_failover(bool singleton, bool frozen) {
  std::vector<Milliseconds> times(failover_rounds);
  const DirectoryProcess directory;
  for (std::size_t round = 0; round < failover_rounds; ++round)
    times[round] = time_away(directory, round, singleton, frozen);
  std::ranges::sort(times);
  std::cout << fmt::format(
      "| {} node, {} answers elsewhere | {:.0f} ms ({:.0f} to {:.0f}) | {} ms |\n",
      frozen ? "frozen" : "killed", singleton ? "singleton" : "supervised child",
      times[times.size() / 2].count(), times.front().count(), times.back().count(),
      (allowed_beyond_detection + (frozen ? failover_lease : 0ms)).count());
}

}  // namespace ferry::bench
