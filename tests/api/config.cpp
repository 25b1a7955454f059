#include <algorithm>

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
