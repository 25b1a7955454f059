#include <algorithm>
#include <iostream>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Setting setting_of(const Context& context, std::string_view name) {
  const auto settings = context.settings();
  const auto found = std::ranges::find(settings, name, &Setting::name);
  REQUIRE(found != settings.end());
  return *found;
}

std::string spelled(const std::string& name, const std::string& value,
                    std::string_view usual_name) {
  return setting_of(ok(Context::create(Config().set(name, value))), usual_name).value;
}

Error complaint_about(const std::string& name, const std::string& value) {
  return fails(Context::create(Config().set(name, value)), Errc::invalid_argument);
}

}  // namespace

TEST_CASE("options read as people write them") {
  CHECK(spelled(" Receive-Budget ", "2 mib", "receive_budget") == "2 MiB");
  CHECK(spelled("FERRY_CLOSE_TIMEOUT", "500MS\r\n", "close_timeout") == "500 ms");
  CHECK(spelled("cross_memory_attach", "ON", "cross_memory_attach") == "on");
  CHECK(spelled("cross_memory_attach", "False", "cross_memory_attach") == "off");
  CHECK(spelled("transports", "TCP, shm", "transports") == "tcp, shm");
  CHECK(spelled("transports", " Auto", "transports") == "auto");
  CHECK(spelled("log_level", "Warning", "log_level") == "warn");
}

TEST_CASE("options take numbers and switches and durations") {
  const Context context = ok(Context::create(Config()
                                                 .set("cross_memory_attach", 0)
                                                 .set("receive_budget", 2 * mib)
                                                 .set("close_timeout", 1.5s)));
  CHECK(setting_of(context, "cross_memory_attach").value == "off");
  CHECK(setting_of(context, "receive_budget").value == "2 MiB");
  CHECK(setting_of(context, "close_timeout").value == "1500 ms");
}

TEST_CASE("an unknown option or a bad value is an error that names it") {
  check_mentions(complaint_about("recieve_budget", "1M"), "unknown option \"recieve_budget\"");
  check_mentions(complaint_about("receive_budget", "lots"), "option \"receive_budget\": \"lots\"");
  check_mentions(complaint_about("receive_budget", "1k"), "between 256 KiB and 1 TiB");
  check_mentions(complaint_about("close_timeout", "5"), "needs a unit");
  check_mentions(complaint_about("shm_ring_size", "100k"), "power of two");
  check_mentions(complaint_about("progress", "fast"), "adaptive, polling, blocking");
  check_mentions(complaint_about("transports", "tcp,pigeon"), "\"pigeon\"");
  check_mentions(complaint_about("transports", " , "), "empty");
}

TEST_CASE("the options for rails and RDMA read as people write them") {
  CHECK(spelled("rails", " eth1,mlx5_0  10.0.0.1, ::1,eth1\r", "rails") ==
        "eth1, mlx5_0, 10.0.0.1, ::1");
  CHECK(spelled("rails", "None", "rails") == "off");
  for (const char* list :
       {"10.0.0.0/24", "eth*", "^eth0", "eth1;eth2", "mlx5_0:1", "OFF,eth1", "4"})
    check_mentions(complaint_about("rails", list), "is no device, interface or address");
  CHECK(spelled("verbs_pkey", "0X7FFF", "verbs_pkey") == "0x7fff");
  check_mentions(complaint_about("verbs_pkey", "8001"), "0x8001");
  check_mentions(complaint_about("verbs_service_level", "16"), "15");
  check_mentions(complaint_about("verbs_memory_windows", "maybe"), "auto, on or off");
}

TEST_CASE("the options for addresses read as people write them") {
  CHECK(spelled("worker_ports", " 29502 - 29510\r", "worker_ports") == "29502-29510");
  CHECK(spelled("worker_ports", "29502:29502", "worker_ports") == "29502");
  for (const char* ports : {"0-5", "9-8", "1-65536", "5-", "1-2-3", "many"})
    check_mentions(complaint_about("worker_ports", ports), "range of ports");
  for (const char* host : {"node-1.example", "192.0.2.1", "2001:db8::1", "[2001:db8::1]"})
    CHECK(spelled("advertise_host", host, "advertise_host") == host);
  for (const char* host : {"0.0.0.0", "::", "*", "one two", "http://node", "node:0"})
    check_mentions(complaint_about("advertise_host", host), "peers can dial");
  check_mentions(complaint_about("advertise_host", "node:80"), "worker_ports");
  ok(Context::create(Config().set("worker_host", "::").set("advertise_host", "node")));
}

TEST_CASE("other software's variables are ignored, and a misspelt option is not") {
  const auto start = command_for([](const auto&) {
    const auto context = Context::create();
    std::cout << (context ? "started" : context.error().message());
  });
  CHECK(output_of(start, {"FERRY_SERVICE_HOST=192.0.2.7", "FERRY_SERVICE_PORT_HTTP=80",
                          "FERRY_PORT=tcp://192.0.2.7:80", "FERRY_PORT_80_TCP_PORT=80",
                          "FERRY_WORKER_PORT=tcp://192.0.2.7:80", "FERRY_WORKER_SERVICE_HOST=::1",
                          "FERRY_VERBS_PORT=udp://192.0.2.7:80", "FERRY_NAME=/web/ferry",
                          "FERRY_ENV_LOG_LEVEL=loud", "FERRY_HOME=/opt/ferry", "FERRY_HOST=a",
                          "FERRY_VERSION=2", "FERRY_CLUSTER_NAME=a", "FERRY_WORKER_COUNT=4",
                          "FERRY_RELEASE=2", "FERRY_RETRIES=3", "FERRY_RAILS_ENV=test",
                          "FERRY_=1"}) == "started");
  for (const auto& [variable, meant] :
       {std::pair("FERRY_RECIEVE_BUDGET", "receive_budget"), std::pair("FERRY_SECERT", "secret"),
        std::pair("FERRY_WORKER_PORT", "worker_ports"), std::pair("FERRY_ENCRYPTION", "encrypt"),
        std::pair("FERRY_CONNECT_TIMEOUT_MS", "connect_timeout"),
        std::pair("FERRY_USE_ENCRYPTION", "encrypt"),
        std::pair("FERRY_WORKER_PORT_RANGE", "worker_ports"),
        std::pair("FERRY_POOL_SIZE", "shared_pool_size")}) {
    CHECK(output_of(start, {std::string(variable) + "=1"}) ==
          "unknown variable \"" + std::string(variable) + "\"; did you mean " + meant + '?');
  }
}

TEST_CASE("explicit options beat variables unless the flag says otherwise") {
  const Routine routine = [](const auto&) {
    const auto resolved = [](const Config& config) {
      const Setting setting = setting_of(ok(Context::create(config)), "spin_time");
      return setting.value + " from " + setting.origin;
    };
    CHECK(resolved({}) == "7 us from environment");
    CHECK(resolved(Config().set("spin_time", "9us")) == "9 us from explicit");
    CHECK(resolved(Config().set("spin_time", "9us").prefer_environment()) ==
          "7 us from environment");
    CHECK(setting_of(ok(Context::create()), "progress").origin == "default");
  };
  const Outcome outcome = run(command_for(routine), {"FERRY_SPIN_TIME=7 us", "FERRY_PROGRESS="});
  CHECK(outcome.output == "");
  CHECK(outcome.status == 0);
}

TEST_CASE("start-up logs at info and a normal run logs nothing by default") {
  const Routine routine = [](const auto&) {
    const Node first;
    const Node second;
    const Listener listener = ok(first.worker.listen("127.0.0.1:0"));
    const Endpoint peer = ok(second.worker.connect(listener.address()));
    peer.send(1, pattern(mib)).detach();
  };
  check_mentions(output_of(command_for(routine), {"FERRY_LOG_LEVEL=info"}),
                 "started with transports shm, tcp");
  CHECK(output_of(command_for(routine)) == "");
}

}  // namespace ferry::testing
