// What joining costs: in time for real processes, and in work for the directory.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <iostream>

#include "tools/bench/cluster/cases.hpp"

namespace ferry::bench {
namespace {

constexpr std::size_t joining_processes = 64;
constexpr std::size_t joining_rounds = 3;
constexpr std::size_t measured_joins = 20;

std::string name_of_process(std::size_t number) {
  return fmt::format("member {}", number % joining_processes);
}

/// Lets each process take its next step, and adds up what they print.
std::size_t sum_of_next_step(std::deque<tools::Process>& processes) {
  for (const tools::Process& process : processes) process.signal(SIGUSR1);
  std::size_t sum = 0;
  for (tools::Process& process : processes) sum += std::stoul(next_line(process));
  return sum;
}

/// Its connections, apart from the one to the directory.
std::size_t connections_to_members(const Member& member, const std::string& directory) {
  const WorkerInfo info = member.worker.describe().wait().expect("describe");
  return static_cast<std::size_t>(std::ranges::count_if(
      info.endpoints,
      [&](const EndpointInfo& end) { return !end.peer_address.ends_with(directory); }));
}

/// The members have local workers, so those that have joined do nothing until `catch_up`. The
/// directory therefore handles no renewals meanwhile, and no thousand threads crowd it out.
void join_until(std::size_t size, std::deque<Member>& members, const std::string& directory) {
  while (members.size() < size) {
    const ClusterOptions options{.directory = directory,
                                 .name = fmt::format("member {:04}", members.size()),
                                 .lease = std::chrono::hours(1)};
    members.emplace_back(options, without_heartbeats().set("transports", "tcp"), true);
  }
}

/// Drives each member until it knows all the others.
void catch_up(const std::deque<Member>& members) {
  for (const Member& member : members) {
    do {
      while (member.worker.progress().expect("drive a member") > 0) {
      }
    } while (member.cluster.members().size() < members.size());
  }
}

}  // namespace

void run_joining_process(const std::string& directory, std::size_t number) {
  const Member member({.directory = directory, .name = name_of_process(number)});
  const MemberEvents events = member.cluster.events();
  for (std::size_t known = 0; known < joining_processes; ++known) {
    if (events.next().wait().expect("follow the members").kind != MemberEvent::Kind::joined)
      throw std::runtime_error("a member was lost");
  }
  std::cout << "joined\n" << std::flush;
  await_signal();
  std::cout << connections_to_members(member, directory) << '\n' << std::flush;
  await_signal();
  const caf::actor next = member.cluster.spawn({.member = name_of_process(number + 1)}, "echo", 0)
                              .wait()
                              .expect("spawn on the next member");
  std::cout << request<std::int64_t>(member.worker, next, std::int64_t{1}).wait().expect("ask")
            << '\n'
            << std::flush;
  await_signal();
  std::cout << connections_to_members(member, directory) << '\n' << std::flush;
  await_signal();
}

void measure_processes_joining() {
  std::vector<Milliseconds> times;
  std::size_t idle_ends = 0;
  std::size_t ring_ends = 0;
  while (times.size() < joining_rounds) {
    const DirectoryProcess directory;
    std::deque<tools::Process> processes;
    const auto start = Clock::now();
    while (processes.size() < joining_processes) {
      processes.emplace_back(std::vector<std::string>{tools::own_program(), "--joining",
                                                      directory.address(),
                                                      std::to_string(processes.size())});
    }
    for (tools::Process& process : processes) next_line(process);
    times.emplace_back(Clock::now() - start);
    idle_ends = std::max(idle_ends, sum_of_next_step(processes));
    sum_of_next_step(processes);
    ring_ends = std::max(ring_ends, sum_of_next_step(processes));
  }
  std::ranges::sort(times);
  std::cout << fmt::format(
      "| {0} processes start, join and know each other | {1:.0f} ms ({2:.0f} to {3:.0f}) | 5000 ms "
      "|\n| {0} processes, connections between them after joining | {4} | 0 |\n"
      "| {0} processes, connections after each has asked the next | {5} | {0} |\n",
      joining_processes, times[times.size() / 2].count(), times.front().count(),
      times.back().count(), (idle_ends + 1) / 2, (ring_ends + 1) / 2);
}

void measure_directory_work() {
  DirectoryProcess directory;
  std::deque<Member> members;
  constexpr std::size_t smallest = 125;
  DirectoryProcess::Work first;
  for (const std::size_t times : {1U, 2U, 4U, 8U}) {
    join_until(times * smallest - measured_joins, members, directory.address());
    catch_up(members);
    const auto before = directory.work_so_far();
    join_until(times * smallest, members, directory.address());
    const auto after = directory.work_so_far();
    catch_up(members);
    const DirectoryProcess::Work each{(after.microseconds - before.microseconds) / measured_joins,
                                      (after.bytes - before.bytes) / measured_joins};
    if (times == 1) first = each;
    std::cout << fmt::format(
                     "| directory's work for a join at {} members | {:.2f} ms (× {:.1f}), {:.0f} "
                     "KiB (× {:.1f}) | × {} |\n",
                     members.size(), each.microseconds / 1000,
                     each.microseconds / first.microseconds, each.bytes / 1024,
                     each.bytes / first.bytes, times)
              << std::flush;
  }
  // Leaving one by one would take as long again. The directory ends with this process.
  ::_exit(0);
}

}  // namespace ferry::bench
