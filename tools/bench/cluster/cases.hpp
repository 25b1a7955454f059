#pragma once

#include <chrono>
#include <ferry/cluster.hpp>
#include <string>
#include <vector>

#include "tools/process/process.hpp"

// The cases of the benchmark that need a cluster. Each starts this program again for its other
// processes. A call that fails ends the process.

namespace ferry::bench {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// A process's membership. Other members can spawn an "echo" in it.
struct Member {
  explicit Member(const ClusterOptions& options, const Config& config = {}, bool local = false);

  Context context;
  Worker worker;
  Cluster cluster;
};

/// Answers a number with the same, and `true` with its process id.
caf::behavior echo(caf::event_based_actor* self, std::int32_t unused);

/// A directory in a process of its own.
class DirectoryProcess {
 public:
  struct Work {
    double microseconds = 0;  ///< Of CPU time.
    double bytes = 0;         ///< Of payloads, sent and received.
  };

  DirectoryProcess();
  [[nodiscard]] const std::string& address() const noexcept { return address_; }
  Work work_so_far();

 private:
  tools::Process process_;
  std::string address_;
};

/// Throws if the process has ended.
std::string next_line(tools::Process& process);

/// Processes are told to go on by SIGUSR1, which `main` blocks.
void await_signal();

/// For the directory and the 1,000 members, which then use no CPU time while they are idle.
Config without_heartbeats();

// The cases print the lines of a Markdown table, except for the last, which prints seconds.
void measure_failover(bool singleton, bool frozen);
void measure_processes_joining();
void measure_directory_work();
void measure_requests(std::uint64_t window, std::uint64_t count);

// Their other processes.
void run_directory();
void run_failover_host(const std::string& directory, const std::string& name, bool singleton);
void run_joining_process(const std::string& directory, std::size_t number);
void run_request_server(const std::string& directory);

}  // namespace ferry::bench
