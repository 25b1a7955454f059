// `ferry-bench` runs this for the cases that need a cluster.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <iostream>

#include "tools/bench/cluster/cases.hpp"

namespace ferry::bench {
namespace {

constexpr unsigned seconds_allowed = 300;

sigset_t go_on_signal() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGUSR1);
  return signals;
}

Context context_with_echo(Config config) {
  const auto customize = [](caf::actor_system_config& caf) { caf.add_actor_type("echo", echo); };
  return create_context(customize, config.set("log_level", "off")).expect("start");
}

void run(const std::vector<std::string>& words) {
  const std::string& name = words.at(0);
  if (name == "failover")
    return measure_failover(words.at(1) == "singleton", words.at(2) == "frozen");
  if (name == "processes") return measure_processes_joining();
  if (name == "directory-work") return measure_directory_work();
  if (name == "requests") return measure_requests(std::stoul(words.at(1)), std::stoul(words.at(2)));
  if (name == "--directory") return run_directory();
  if (name == "--host")
    return run_failover_host(words.at(1), words.at(2), words.at(3) == "singleton");
  if (name == "--joining") return run_joining_process(words.at(1), std::stoul(words.at(2)));
  if (name == "--server") return run_request_server(words.at(1));
  throw std::runtime_error("there is no such case");
}

}  // namespace

caf::behavior echo(caf::event_based_actor* /*self*/, std::int32_t /*unused*/) {
  return {[](std::int64_t number) { return number; },
          [](bool) { return std::int64_t{::getpid()}; }};
}

Member::Member(const ClusterOptions& options, const Config& config, bool local)
    : context(context_with_echo(config)),
      worker((local ? context.local_worker() : context.spawn_worker()).expect("make a worker")),
      cluster(Cluster::join(worker, options).wait().expect("join")) {}

DirectoryProcess::DirectoryProcess()
    : process_({tools::own_program(), "--directory"}), address_(next_line(process_)) {}

DirectoryProcess::Work DirectoryProcess::work_so_far() {
  process_.signal(SIGUSR1);
  return {std::stod(next_line(process_)), std::stod(next_line(process_))};
}

Config without_heartbeats() {
  return Config().set("heartbeat_timeout", "1h").set("progress", "blocking");
}

void run_directory() {
  const Context context = context_with_echo(without_heartbeats());
  const Worker worker = context.spawn_worker().expect("spawn a worker");
  const Listener listener = host_directory(worker, "127.0.0.1:0").wait().expect("host a directory");
  std::cout << listener.address() << '\n' << std::flush;
  // Reading the counters is not the directory's work.
  for (std::clock_t spent_on_counters = 0;;) {
    await_signal();
    // The worker first finishes what it has been sent.
    worker.sleep(std::chrono::milliseconds(50)).wait().expect("sleep");
    const std::clock_t asked = std::clock();
    const Counters counters = worker.describe().wait().expect("describe").counters;
    std::cout << (asked - spent_on_counters) * 1'000'000 / CLOCKS_PER_SEC << '\n'
              << counters.bytes_sent + counters.bytes_received << '\n'
              << std::flush;
    spent_on_counters += std::clock() - asked;
  }
}

std::string next_line(tools::Process& process) {
  auto line = process.read_line();
  if (!line) throw std::runtime_error("one of its processes has failed");
  return *line;
}

void await_signal() {
  const sigset_t signals = go_on_signal();
  int number = 0;
  ::sigwait(&signals, &number);
}

}  // namespace ferry::bench

int main(int argc, char** argv) try {
  ::alarm(ferry::bench::seconds_allowed);
  const sigset_t signals = ferry::bench::go_on_signal();
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  ferry::bench::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& failure) {
  std::cerr << "ferry-bench-cluster: " << failure.what() << '\n';
  return 1;
}
