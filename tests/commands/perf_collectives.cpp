#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/commands/programs.hpp"

namespace ferry::testing {
namespace {

std::vector<std::string> perf_with(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "perf");
  return program("ferry", std::move(arguments));
}

nlohmann::json collective_report(std::vector<std::string> arguments) {
  arguments.emplace_back("--json");
  return nlohmann::json::parse(output_of(perf_with(std::move(arguments))));
}

/// A run of three ranks that would not end by itself. It is made once they have begun to connect.
struct EndlessRanks {
  EndlessRanks() {
    std::string line;
    while (line.find("rank 1 at") == std::string::npos)
      line = command.read_line().value_or("no rank 1 at all");
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      std::string status;
      std::getline(std::ifstream(entry.path() / "stat"), status);
      std::istringstream fields(status.substr(status.rfind(')') + 1));
      char state = 0;
      pid_t parent = 0;
      if (fields >> state >> parent && parent == command.id())
        started.push_back(static_cast<int>(::syscall(SYS_pidfd_open, std::stoi(status), 0)));
    }
    REQUIRE(started.size() == 2);
  }

  void check_that_all_end() const {
    for (const int process : started) {
      pollfd ended{process, POLLIN, 0};
      CHECK(::poll(&ended, 1, 60'000) == 1);
      ::close(process);
    }
  }

  Process command{perf_with({"allreduce", "--ranks", "3", "--size", "8", "--iters", "1e12"}),
                  {{"FERRY_LOG_LEVEL=debug"}, true}};
  std::vector<int> started;  ///< Descriptors of the other ranks' processes.
};

}  // namespace

TEST_CASE("perf checks each collective and reports the time of one operation") {
  struct Run {
    const char* transport;
    int ranks;
    std::size_t size;
  };
  for (const char* test : {"allreduce", "broadcast", "alltoall"}) {
    for (const auto& [transport, ranks, size] : {Run{"shm", 5, 12}, Run{"tcp", 2, mib + 4}}) {
      const auto report =
          collective_report({test, "--transport", transport, "--ranks", std::to_string(ranks),
                             "--size", std::to_string(size), "--iters", "6", "--verify"});
      CHECK(report["test"] == test);
      CHECK(report["transport"] == transport);
      CHECK(report["ranks"] == ranks);
      CHECK(report["size"] == size);
      CHECK(report["iters"] == 6);
      CHECK(report["verified"] == true);
      CHECK(report["latency_us"]["mean"].get<double>() ==
            doctest::Approx(1e6 / report["msgs_per_s"].get<double>()));
      CHECK(report["latency_us"]["p50"] <= report["latency_us"]["p99"]);
    }
  }
}

TEST_CASE("perf runs collectives on no bytes and odd bytes and pool memory") {
  CHECK(collective_report({"allreduce", "--size", "0", "--iters", "1"})["ranks"] == 2);
  CHECK(collective_report({"broadcast", "--size", "13", "--iters", "1"})["verified"] == false);
  CHECK(collective_report({"alltoall", "--size", "200k", "--iters", "3", "--memory",
                           "pool"})["transport"] == "shm");
}

TEST_CASE("perf sweeps the sizes of a collective") {
  const std::string table = output_of(perf_with({"broadcast", "--iters", "1"}));
  CHECK(table.starts_with("broadcast among 2 ranks over shm\n"));
  CHECK(std::ranges::count(table, '\n') == 13);
}

TEST_CASE("perf's ranks end with the command") {
  EndlessRanks ranks;
  ranks.command.signal(SIGTERM);
  CHECK(ranks.command.wait() == 128 + SIGTERM);
  ranks.check_that_all_end();
}

TEST_CASE("perf fails and ends its other ranks when one dies") {
  EndlessRanks ranks;
  REQUIRE(::syscall(SYS_pidfd_send_signal, ranks.started[0], SIGKILL, nullptr, 0) == 0);
  const std::string output = ranks.command.read_rest();
  CHECK(ranks.command.wait() == 1);
  check_mentions(output.substr(std::min(output.rfind("ferry: "), output.size())), "rank ");
  ranks.check_that_all_end();
}

TEST_CASE("perf names the option that does not suit a collective") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"allreduce", "--ranks", "1"}, "from 2 to 256"},
      {{"allreduce", "--ranks", "257"}, "from 2 to 256"},
      {{"allreduce", "--ranks", "many"}, "--ranks"},
      {{"allreduce", "--size", "6"}, "multiple of 4"},
      {{"allreduce", "--memory", "cuda"}, "only host memory"},
      {{"allreduce", "--ranks", "3", "--cpus", "0,1"}, "each of the 3 ranks"},
      {{"allreduce", "--cpus", "9999,9999"}, "core 9999"},
      {{"broadcast", "--window", "4"}, "--window"},
      {{"broadcast", "--connect", "127.0.0.1:1"}, "--connect"},
      {{"broadcast", "--scheduled"}, "actor tests"},
      {{"alltoall", "--transport", "pigeon"}, "pigeon"},
      {{"alltoall", "--ranks", "256", "--size", "8G"}, "this host has"},
      {{"tag-lat", "--ranks", "2"}, "--ranks is for"},
  };
  for (const auto& [arguments, why] : cases) {
    const Outcome outcome = run(perf_with(arguments));
    CHECK(outcome.status == 2);
    check_mentions(outcome.output, why);
    CHECK(std::ranges::count(outcome.output, '\n') == 1);
  }
}

}  // namespace ferry::testing
