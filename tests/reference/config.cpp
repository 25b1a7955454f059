#include <algorithm>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Setting setting_of(const Config& config, const std::string& name) {
  const auto settings = ok(Context::create(config)).settings();
  const auto found = std::ranges::find(settings, name, &Setting::name);
  REQUIRE(found != settings.end());
  return *found;
}

/// Runs `routine` in a process whose `receive_budget` variable is 2 MiB.
void with_variable(Routine routine) {
  CHECK(run(command_for(routine), {"FERRY_RECEIVE_BUDGET=2M"}).status == 0);
}

}  // namespace

TEST_CASE("the effective config can be listed") {
  const Setting setting = setting_of({}, "transports");
  CHECK(setting.value == "auto");
  CHECK(setting.origin == "default");
}

TEST_CASE("a variable sets an option") {
  with_variable([](const std::vector<std::string>&) {
    CHECK(setting_of({}, "receive_budget").value == "2 MiB");
  });
}

TEST_CASE("an explicit option beats a variable") {
  with_variable([](const std::vector<std::string>&) {
    CHECK(setting_of(Config().set("receive_budget", "3M"), "receive_budget").value == "3 MiB");
  });
}

TEST_CASE("with the precedence flag a variable beats an explicit option") {
  with_variable([](const std::vector<std::string>&) {
    CHECK(setting_of(Config().set("receive_budget", "3M").prefer_environment(), "receive_budget")
              .value == "2 MiB");
  });
}

TEST_CASE("an unknown option is an error") {
  check_mentions(fails(Context::create(Config().set("colour", "red")), Errc::invalid_argument),
                 "colour");
}

TEST_CASE("a bad value is an error") {
  check_mentions(
      fails(Context::create(Config().set("receive_budget", "plenty")), Errc::invalid_argument),
      "plenty");
}

TEST_CASE("start-up logs at info and is silent at error") {
  const auto start = command_for([](const std::vector<std::string>&) { const Node node; });
  check_mentions(output_of(start, {"FERRY_LOG_LEVEL=info"}), "started");
  CHECK(output_of(start, {"FERRY_LOG_LEVEL=error"}).empty());
}

}  // namespace ferry::testing
