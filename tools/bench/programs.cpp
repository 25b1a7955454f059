// The contenders that are programs of their own.

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <thread>

#include "tools/bench/contenders.hpp"
#include "tools/bench/pair.hpp"
#include "tools/process/process.hpp"

namespace ferry::bench {
namespace {

using tools::Process;

/// The text from behind `start` up to the next of `ends`.
std::string between(const std::string& text, std::string_view start, std::string_view ends) {
  const std::size_t found = text.find(start);
  if (found == std::string::npos) return "unknown";
  const std::size_t first = found + start.size();
  return text.substr(first, text.find_first_of(ends, first) - first);
}

std::string ferry_test(const Case& test) {
  constexpr std::array verbs{"tag", "am", "put", "get", "actor", "actor"};
  return fmt::format("{}-{}", verbs.at(static_cast<std::size_t>(test.verb)),
                     test.pattern == Pattern::ping_pong ? "lat" : "bw");
}

std::string ucx_test(const Case& test) {
  if (test.verb == Verb::get) return "ucp_get";
  std::string name = ferry_test(test);
  name[name.find('-')] = '_';
  return test.verb == Verb::tag ? name : "ucp_" + name;
}

std::string ucx_output(const Case& test, const std::string& log_level, bool cma = true) {
  // On shared memory UCX chooses freely; the variables only keep it on loopback.
  Process::Options options{{"UCX_NET_DEVICES=lo", "UCX_LOG_LEVEL=" + log_level}, true};
  if (test.link == Link::tcp) options.environment.emplace_back("UCX_TLS=tcp");
  if (!cma) options.environment.emplace_back("UCX_TLS=^cma");
  const std::string port = std::to_string(LoopbackListener().port());
  Process server({"ucx_perftest", "-p", port, "-c", std::to_string(server_core)}, options);
  std::string output;
  // The server does not flush the line that says it is ready, so the client tries until it is.
  for (int attempt = 0; attempt < 300; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    Process client(
        {"ucx_perftest", "127.0.0.1", "-p", port, "-c", std::to_string(client_core), "-f", "-v",
         "-t", ucx_test(test), "-O", test.pattern == Pattern::ping_pong ? "1" : "32", "-s",
         std::to_string(test.size), "-n", std::to_string(test.iters), "-w",
         std::to_string(test.warmup())},
        options);
    output = client.read_rest();
    if (client.wait() == 0) {
      server.wait();
      return output;
    }
    if (output.find("refused") == std::string::npos) break;
  }
  throw std::runtime_error("ucx_perftest failed: " + output);
}

// The last field is the overall message rate. For ping-pong it is per half round trip too.
double seconds_in(const std::string& ucx_report) {
  return 1 / std::stod(ucx_report.substr(ucx_report.rfind(',') + 1));
}

/// The scenarios run on the libraries beside `ucx_perftest`, so that every row has the same UCX.
double run_ucx_scenario(const std::string& name, const Case& test) {
  const std::string perftest = Process({"sh", "-c", "command -v ucx_perftest"}).read_rest();
  const auto libraries = std::filesystem::path(perftest).parent_path().parent_path() / "lib";
  Process::Options options{
      {"UCX_NET_DEVICES=lo", "UCX_LOG_LEVEL=error", "LD_LIBRARY_PATH=" + libraries.string()}};
  if (test.link == Link::tcp) options.environment.emplace_back("UCX_TLS=tcp");
  Process run({program_beside("ferry-bench-ucx"), name, std::to_string(test.size),
               std::to_string(test.iters)},
              options);
  const std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry-bench-ucx failed: " + output);
  return std::stod(output.substr(output.rfind('=') + 1));
}

}  // namespace

double run_ucx_match(const Case& test) { return run_ucx_scenario("match", test); }
double run_ucx_open(const Case& test) { return run_ucx_scenario("open", test); }

double run_ferry(const Case& test, const Variant& variant) {
  std::vector<std::string> command(
      {program_beside("ferry"), "perf", ferry_test(test), "--json", "--memory",
       (test.verb == Verb::put || test.verb == Verb::get) && test.link == Link::shm ? "pool"
                                                                                    : "heap",
       "--transport", test.link == Link::shm ? "shm" : "tcp", "--size", std::to_string(test.size),
       "--iters", std::to_string(test.iters), "--warmup", std::to_string(test.warmup()), "--cpus",
       fmt::format("{},{}", client_core, server_core)});
  if (test.verb == Verb::scheduled_actor) command.emplace_back("--scheduled");
  command.insert(command.end(), variant.options.begin(), variant.options.end());
  Process run(command, {variant.environment});
  const std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry perf failed");
  const auto microseconds = nlohmann::json::parse(output).at("latency_us");
  return microseconds.at(variant.p99 ? "p99" : "mean").get<double>() / 1e6;
}

std::string ucx_version() {
  Process help({"ucx_perftest", "-h"}, {{}, true});
  help.read_rest();
  if (help.wait() == 127) return "";
  // The program's own log is the surest source; versions that do not log it have ucx_info.
  auto logged =
      between(ucx_output({Link::shm, Pattern::ping_pong, 8, 100}, "info"), "Version ", " \n");
  if (logged != "unknown") return logged;
  return between(Process({"ucx_info", "-v"}).read_rest(), "ersion ", " \n");
}

std::string ucx_transport(Link link) {
  return between(ucx_output({link, Pattern::ping_pong, 8, 100}, "info"), " tag(", ")");
}

double run_ucx(const Case& test) { return seconds_in(ucx_output(test, "error")); }

double run_ucx_without_cma(const Case& test) {
  return seconds_in(ucx_output(test, "error", false));
}

std::string grpc_version() {
  return Process({program_beside("ferry-bench-grpc"), "version"}).read_rest();
}

namespace {

double run_grpc_loop(const char* loop, const Case& test) {
  Process run({program_beside("ferry-bench-grpc"), loop, std::to_string(test.size),
               std::to_string(test.iters)});
  const std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry-bench-grpc failed");
  return std::stod(output);
}

}  // namespace

double run_grpc(const Case& test) {
  return run_grpc_loop(test.pattern == Pattern::ping_pong ? "one-call" : "many-calls", test);
}

double run_grpc_stream(const Case& test) { return run_grpc_loop("items", test); }

}  // namespace ferry::bench
