#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/commands/programs.hpp"
#include "tests/support/own_loopback.hpp"

namespace ferry::testing {
namespace {

using Arguments = std::vector<std::string>;

nlohmann::json json_of(Arguments arguments, Arguments environment = {}) {
  arguments.emplace_back("--json");
  const Outcome outcome = run(program("ferry", arguments), std::move(environment));
  INFO(outcome.output);
  REQUIRE(outcome.status == 0);
  return nlohmann::json::parse(outcome.output);
}

void check_refused(const Outcome& outcome, int status, std::string_view why) {
  CHECK(outcome.status == status);
  check_mentions(outcome.output, why);
  CHECK(std::ranges::count(outcome.output, '\n') == 1);
}

std::string address_of(Process& server) {
  const std::string line = server.read_line().value_or("");
  check_mentions(line, "listening on 127.");
  return line.substr(line.rfind(' ') + 1);
}

}  // namespace

TEST_CASE("info shows the version and the config and why a transport is unusable") {
  check_mentions(output_of(program("ferry", {"info"})), "heartbeat_timeout");
  const auto info = json_of({"info"}, {"FERRY_TRANSPORTS=TCP", "FERRY_RECEIVE_BUDGET=2 mib"});
  CHECK(info["wire_version"] == 2);
  CHECK(info["cuda"]["reason"].is_string() == info["cuda"]["devices"].empty());
  CHECK(info["config"]["receive_budget"]["value"] == "2 MiB");
  CHECK(info["transports"][0]["usable"] == false);
  check_mentions(info["transports"][0]["reason"].get<std::string>(), "transports option");
  CHECK(info["transports"][2]["devices"][0] == "lo");
}

TEST_CASE("perf verifies every byte and reports consistent figures") {
  for (const char* test : {"tag-lat", "tag-bw", "am-lat", "am-bw", "put-lat", "put-bw", "get-bw",
                           "actor-lat", "actor-bw", "call-lat", "call-bw"}) {
    for (const char* transport : {"shm", "tcp"}) {
      for (const std::size_t size : {std::size_t{0}, std::size_t{13}, mib + 1}) {
        const auto report = json_of({"perf", test, "--transport", transport, "--size",
                                     std::to_string(size), "--iters", "40", "--verify"});
        CHECK(report["test"] == test);
        CHECK(report["transport"] == transport);
        CHECK(report["size"] == size);
        CHECK(report["iters"] == 40);
        CHECK(report["verified"] == true);
        const double rate = report["msgs_per_s"];
        CHECK(report["latency_us"]["mean"].get<double>() == doctest::Approx(1e6 / rate));
        CHECK(report["mib_per_s"].get<double>() ==
              doctest::Approx(rate * static_cast<double>(size) / mib));
        CHECK(report["latency_us"]["p50"] <= report["latency_us"]["p99"]);
      }
    }
  }
}

TEST_CASE("perf sends and puts and gets pool memory") {
  for (const char* test : {"tag-lat", "tag-bw", "am-lat", "am-bw", "put-lat", "put-bw", "get-bw",
                           "call-lat", "call-bw"}) {
    CHECK(json_of({"perf", test, "--memory", "pool", "--size", "8", "--iters", "100"})["iters"] ==
          100);
    CHECK(json_of({"perf", test, "--memory", "Pool", "--size", "3M", "--iters", "5",
                   "--verify"})["verified"] == true);
  }
}

TEST_CASE("perf runs actors pinned or on the scheduler") {
  for (const char* test : {"actor-lat", "actor-bw"}) {
    CHECK(json_of({"perf", test, "--size", "8", "--iters", "3000", "--warmup", "0"})["iters"] ==
          3000);
    CHECK(json_of({"perf", test, "--size", "8", "--iters", "3000", "--scheduled"})["iters"] ==
          3000);
  }
}

TEST_CASE("perf makes calls with any window and no warm-up") {
  for (const char* window : {"1", "7", "5000"}) {
    CHECK(json_of({"perf", "call-bw", "--size", "8", "--iters", "3000", "--warmup", "0", "--window",
                   window, "--verify"})["iters"] == 3000);
  }
  CHECK(json_of({"perf", "call-lat", "--size", "8", "--iters", "1", "--warmup", "0"})["iters"] ==
        1);
}

TEST_CASE("perf reads its options as people type them") {
  const auto report =
      json_of({"perf", "Tag_BW", "--size", "2 KiB", "--iters", "1k", "--warmup", "0", "--window",
               "1", "--progress", "Blocking", "--transport", "AUTO", "--memory", "HEAP"});
  CHECK(report["size"] == 2048);
  CHECK(report["iters"] == 1000);
  CHECK(report["transport"] == "shm");
  CHECK(report["verified"] == false);
}

TEST_CASE("a perf server serves clients until it is interrupted") {
  Process server(program("ferry", {"perf", "--listen", own_loopback()}));
  const std::string address = address_of(server);
  CHECK(json_of({"perf", "tag-lat", "--connect", address, "--size", "8", "--iters",
                 "1"})["transport"] == "shm");
  check_refused(run(program("ferry", {"perf", "tag-bw", "--connect", address, "--cpus", "0,999"})),
                2, "core 999");
  CHECK(json_of({"perf", "tag-bw", "--connect", address, "--size", "8", "--iters", "10",
                 "--transport", "tcp"})["transport"] == "tcp");
  check_refused(run(program("ferry", {"perf", "--listen", address})), 1, "Address already in use");
  server.signal(SIGINT);
  CHECK(server.wait() == 0);
  check_refused(run(program("ferry", {"perf", "tag-lat", "--connect", address})), 1,
                "Connection refused");
}

TEST_CASE("perf with no size sweeps the sizes and shows progress on a terminal alone") {
  const Arguments sweep = program("ferry", {"perf", "tag-bw", "--iters", "5"});
  const Outcome piped = run(sweep);
  CHECK(piped.status == 0);
  CHECK(std::ranges::count(piped.output, '\n') == 13);
  check_mentions(piped.output, "  8388608         5");
  CHECK(piped.output.find("[1/11]") == std::string::npos);
  const std::string typed = "\"$PROGRAM\" perf tag-bw --iters 5 --json";
  const Outcome shown = run({"script", "-qec", typed, "/dev/null"}, {"PROGRAM=" + sweep[0]});
  CHECK(shown.status == 0);
  check_mentions(shown.output, "[11/11] 8388608 bytes");
  check_mentions(shown.output, R"("size":8388608)");
}

TEST_CASE("ping shows the link and why not the others and the round trip") {
  Process server(program("ferry", {"perf", "--listen", own_loopback(), "--transport", "tcp"}));
  const std::string address = address_of(server);
  const Outcome outcome = run(program("ferry", {"ping", address}));
  CHECK(outcome.status == 0);
  for (const char* part : {"link tcp", "not shm: the peer does not offer it", "round trip: min "})
    check_mentions(outcome.output, part);

  const Context context = ok(Context::create());
  const WorkerAddress of_worker = ok(ok(context.spawn_worker()).address());
  const auto report = json_of({"ping", of_worker.text(), "--count", "3"});
  CHECK(report["transport"] == "shm");
  CHECK(report["round_trip_us"]["min"] > 0);

  server.signal(SIGINT);
  CHECK(server.wait() == 0);
  check_refused(run(program("ferry", {"ping", address})), 1, "Connection refused");
}

TEST_CASE("perf fails with one line when its server dies") {
  Process server(program("ferry", {"perf", "--listen", "127.0.0.1:0"}),
                 {{"FERRY_LOG_LEVEL=debug"}, true});
  std::string line;
  while (!line.starts_with("listening on"))
    line = server.read_line().value_or("listening on nothing");
  Process client(program("ferry", {"perf", "tag-bw", "--size", "8", "--iters", "1e12", "--connect",
                                   line.substr(line.rfind(' ') + 1)}),
                 {{}, true});
  check_mentions(server.read_line().value_or(""), "connected to");
  server.signal(SIGKILL);
  const std::string output = client.read_rest();
  check_refused({client.wait(), output}, 1, "lost 127.0.0.1");
}

TEST_CASE("bad usage or config exits with 2 and names the cause") {
  const std::vector<std::pair<Arguments, std::string>> cases{
      {{}, "name a command"},
      {{"fly"}, "fly"},
      {{"ping"}, "ADDRESS"},
      {{"ping", "nowhere"}, "host:port"},
      {{"ping", "127.0.0.1:1", "--count", "0"}, "--count"},
      {{"perf"}, "name a test"},
      {{"perf", "tag-speed"}, "tag-speed"},
      {{"perf", "tag-lat", "--size", "big\n"}, "--size"},
      {{"perf", "tag-lat", "--size", "1T"}, "at most"},
      {{"perf", "tag-lat", "--iters", "0"}, "--iters"},
      {{"perf", "tag-lat", "--iters", "-5"}, "--iters"},
      {{"perf", "tag-bw", "--window", "0"}, "--window"},
      {{"perf", "tag-lat", "--cpus", "0"}, "--cpus"},
      {{"perf", "tag-lat", "--transport", "pigeon"}, "pigeon"},
      {{"perf", "tag-lat", "--memory", "disk"}, "heap, pool and cuda"},
      {{"perf", "actor-bw", "--memory", "pool"}, "actor tests"},
      {{"perf", "call-lat", "--scheduled"}, "actor tests"},
      {{"perf", "tag-lat", "--progress", "lazy"}, "lazy"},
      {{"perf", "tag-lat", "--connect", "nowhere"}, "host:port"},
      {{"perf", "tag-lat", "--listen", "127.0.0.1:0"}, "excludes"},
  };
  for (const auto& [arguments, why] : cases)
    check_refused(run(program("ferry", arguments)), 2, why);
  check_refused(run(program("ferry", {"info"}), {"FERRY_BUDGET=1"}), 2, "FERRY_BUDGET");
}

}  // namespace ferry::testing
