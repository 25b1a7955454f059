#include "tools/bench/cluster_rows.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <iostream>
#include <random>

#include "tools/bench/pair.hpp"
#include "tools/process/process.hpp"
#include "tools/process/reserved_port.hpp"

namespace ferry::bench {
namespace {

std::string whole_output(std::vector<std::string> command, tools::Process::Options options = {}) {
  const std::string program = command.front();
  tools::Process run(std::move(command), std::move(options));
  std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error(program + " failed: " + output);
  return output;
}

std::string window_of(const Case& test) {
  return std::to_string(test.pattern == Pattern::stream ? calls_in_flight : 1);
}

double seconds_for_each(const Case& test, const std::string& seconds_for_all) {
  return std::stod(seconds_for_all) /
         static_cast<double>(test.iters * (test.pattern == Pattern::ping_pong ? 2 : 1));
}

double run_ferry_requests(const Case& test) {
  return seconds_for_each(test, whole_output({program_beside("ferry-bench-cluster"), "requests",
                                              window_of(test), std::to_string(test.iters)}));
}

// The nodes agree on the server's port beforehand, so they need no epmd. Only the server listens.
double run_erlang(const Case& test) {
  const tools::ReservedPort port;
  std::random_device random;
  const std::string cookie = fmt::format("c{:x}{:x}{:x}", random(), random(), random());
  const auto node = [&](int core, const std::vector<std::string>& more) {
    std::vector<std::string> command{"taskset",    "-c",          std::to_string(core),
                                     "erl",        "+S",          "1:1",
                                     "-noinput",   "-start_epmd", "false",
                                     "-setcookie", cookie,        "-erl_epmd_port"};
    command.insert(command.end(), {std::to_string(port.number()), "-pa", program_beside("")});
    command.insert(command.end(), more.begin(), more.end());
    return command;
  };
  const tools::Process::Options options{{"ERL_CRASH_DUMP_SECONDS=0"}};
  tools::Process server(
      node(server_core, {"-name", "server@127.0.0.1", "-kernel", "inet_dist_use_interface",
                         "{127,0,0,1}", "-run", "ferry_bench", "serve"}),
      options);
  if (server.read_line() != "ready") throw std::runtime_error("Erlang's server did not start");
  const auto client =
      node(client_core, {"-name", "client@127.0.0.1", "-dist_listen", "false", "-run",
                         "ferry_bench", "measure", window_of(test), std::to_string(test.iters)});
  return seconds_for_each(test, whole_output(client, options));
}

}  // namespace

std::vector<ClusterRow> cluster_rows() {
  return {
      {"cluster, killed node, singleton", {"failover", "singleton", "killed"}},
      {"cluster, killed node, supervised child", {"failover", "child", "killed"}},
      {"cluster, frozen node, singleton", {"failover", "singleton", "frozen"}},
      {"cluster, frozen node, supervised child", {"failover", "child", "frozen"}},
      {"cluster, 64 processes join", {"processes"}},
      {"cluster, directory's work for 1,000 members", {"directory-work"}},
  };
}

void print_cluster_table(const std::vector<ClusterRow>& rows) {
  std::cout << "| Case | Ferry (range) | Target, at most |\n|---|---|---|\n" << std::flush;
  for (ClusterRow row : rows) {
    row.arguments.insert(row.arguments.begin(), program_beside("ferry-bench-cluster"));
    std::cout << whole_output(row.arguments) << std::flush;
  }
}

std::vector<Row> request_rows() {
  const Contender ferry{"Ferry", run_ferry_requests};
  return {{"cluster, one remote request at a time",
           {Link::tcp, Pattern::ping_pong, 8, 2'000},
           {{"Erlang", run_erlang}},
           ferry},
          {fmt::format("cluster, {} remote requests in flight", calls_in_flight),
           {Link::tcp, Pattern::stream, 8, 30'000},
           {{"Erlang", run_erlang}},
           ferry}};
}

std::string erlang_version() {
  if (!std::filesystem::exists(program_beside("ferry_bench.beam"))) return "";
  return tools::Process(
             {"erl", "-noinput", "-eval", "io:put_chars(erlang:system_info(otp_release)), halt()."})
      .read_rest();
}

}  // namespace ferry::bench
