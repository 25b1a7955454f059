#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/commands/programs.hpp"

namespace ferry::testing {
namespace {

struct CheckReport {
  explicit CheckReport(std::vector<std::string> arguments,
                       std::vector<std::string> environment = {}) {
    arguments.insert(arguments.begin(), {"check", "--json"});
    environment.emplace_back("FERRY_LOG_LEVEL=off");
    const Outcome outcome = run(program("ferry", arguments), std::move(environment));
    status = outcome.status;
    json = nlohmann::json::parse(outcome.output.substr(0, outcome.output.find('\n')));
  }

  [[nodiscard]] nlohmann::json row(const std::string& link, const std::string& name) const {
    for (const auto& each : json.at("checks")) {
      if (each.at("link") == link && each.at("name") == name) return each;
    }
    fail_test("there is no row " + name + " in " + json.dump(), __FILE__, __LINE__);
  }

  int status;
  nlohmann::json json;
};

}  // namespace

TEST_CASE("ferry check tries each link and mover and says what to change for a slow one") {
  const CheckReport report({}, {"FERRY_CROSS_MEMORY_ATTACH=off", "FERRY_RAILS=LO, eht1"});
  CHECK((report.status == 0 && report.json.at("ok") == true));
  CHECK(report.row("shm", "round trips").at("round_trip_us") > 0);
  for (const char* name : {"messages by pool hand-over", "puts and gets, direct"})
    CHECK(report.row("shm", name).at("status") == "ok");
  for (const char* name : {"messages in chunks", "messages over TLS", "messages over two flows"}) {
    CHECK(report.row("tcp", name).at("status") == "ok");
    CHECK(report.row("tcp", name).at("mib_per_s") > 0);
  }
  CHECK(report.row("any", "the rail eht1").at("status") == "skipped");
  CHECK(report.json.dump().find("the rail LO") == std::string::npos);
  const auto slow = report.row("shm", "messages by cross-memory attach");
  CHECK(slow.at("status") == "slow");
  check_mentions(slow.at("advice").get<std::string>(), "turn that option on");
}

TEST_CASE("ferry check gives advice for the cause of a failure and not for the row") {
  const CheckReport report({}, {"FERRY_MAX_MESSAGE_SIZE=1M", "FERRY_TRANSPORTS=shm"});
  CHECK(report.status == 1);
  check_mentions(
      report.row("shm", "messages by cross-memory attach").at("advice").get<std::string>(),
      "max_message_size");
}

TEST_CASE("ferry check runs against a listener and ends by its deadline if that is frozen") {
  const std::vector<std::string> over_tcp{"FERRY_TRANSPORTS=tcp"};
  Process server(program("ferry", {"check", "--listen", "127.0.0.1:0"}));
  const std::string line = server.read_line().value_or("");
  const std::string address = line.substr(line.rfind(' ') + 1);
  CHECK(CheckReport({address}, over_tcp).row("tcp", "puts and gets, served").at("status") == "ok");

  server.signal(SIGSTOP);
  const CheckReport frozen({address, "--timeout", "1"}, over_tcp);
  server.signal(SIGCONT);
  CHECK((frozen.status == 1 && frozen.json.at("ok") == false));
  check_mentions(frozen.row("tcp", "round trips").at("reason").get<std::string>(), "deadline");
  server.signal(SIGTERM);
}

TEST_CASE("ferry check sends no message to another application and refuses a bad address") {
  const Context context = ok(Context::create());
  const Worker worker = ok(context.spawn_worker());
  const Listener listener = ok(worker.listen("127.0.0.1:0"));
  const CheckReport report({listener.address()}, {"FERRY_TRANSPORTS=tcp"});
  CHECK(report.row("tcp", "round trips").at("status") == "ok");
  CHECK(report.row("tcp", "messages in chunks").at("status") == "skipped");
  CHECK(ok(worker.describe()).counters.messages_received == 0);
  CHECK(run(program("ferry", {"check", "no port"})).status == 2);
}

}  // namespace ferry::testing
