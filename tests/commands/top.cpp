#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <nlohmann/json.hpp>

#include "tests/commands/programs.hpp"

namespace ferry::testing {
namespace {

using Json = nlohmann::json;

std::vector<std::string> top_command(const std::string& address,
                                     std::vector<std::string> more = {}) {
  more.insert(more.begin(), {"top", address, "--interval", "0.05"});
  return program("ferry", std::move(more));
}

std::string own_top_address() { return "unix:@ferry-top-test-" + std::to_string(::getpid()); }

/// A process's side of things: a listener, and one client whose messages it does not receive.
struct Watched {
  explicit Watched(const Config& config, const std::string& address = "127.0.0.1:0")
      : context(ok(Context::create(config))), listener(ok(worker.listen(address))) {}

  Context context;
  Worker worker = ok(context.spawn_worker());
  Listener listener;
  Endpoint client = ok(worker.connect(listener.address()));
  Endpoint server = ok(listener.accept());
};

/// Keeps a worker's thread for as long as it lives.
struct HeldWorker {
  explicit HeldWorker(const Worker& worker) {
    std::promise<void> holding;
    auto held = holding.get_future();
    worker.post([begun = std::move(holding), end = release.get_future()]() mutable {
      begun.set_value();
      end.wait();
    });
    held.wait();
  }

  std::promise<void> release;
};

void check_top_fails(const Outcome& outcome, std::string_view why) {
  CHECK(outcome.status == 1);
  check_mentions(outcome.output, why);
}

TEST_CASE("top shows peers, rates and queues, and the application does not see it") {
  const Watched watched(Config().set("top", "on").set("secret", "sixteen bytes or more"),
                        own_top_address() + "caf\xc3\xa9\"\x1b[2J\xc2\x9b\xff");
  const std::vector<std::string> secret{"FERRY_SECRET=sixteen bytes or more"};
  for (int count = 0; count < 3; ++count) ok(watched.client.send_copy("unread", "12345"));
  ok(watched.client.flush());
  auto accepting = watched.listener.accept();

  Process watching(top_command(watched.listener.address(), {"--json", "--count", "100000"}),
                   {secret});
  const auto next_worker = [&watching] {
    return Json::parse(watching.read_line().value_or("")).at("workers").at(0);
  };
  Json worker = next_worker();
  while (worker["rates"].is_null()) worker = next_worker();
  REQUIRE(worker["peers"].size() == 2);
  CHECK(worker["peers"][0]["queues"]["unclaimed_messages"] == 3);
  CHECK(worker["peers"][0]["counters"]["bytes_received"] == 15);
  CHECK(worker["rates"]["messages_received"] == 0);
  while (worker["rates"].is_null() || worker["rates"]["bytes_sent"] == 0) {
    ok(watched.client.send_copy("more", "12345"));
    worker = next_worker();
  }
  CHECK(worker["rates"]["bytes_sent"].get<double>() ==
        doctest::Approx(5 * worker["rates"]["messages_sent"].get<double>()));

  watching.signal(SIGSTOP);
  ok(watched.worker.flush().timeout(5s));
  CHECK(ok(watched.worker.describe()).endpoints.size() == 2);
  watching.kill();

  const std::string worker_address(ok(watched.worker.address()).text());
  std::string text;
  // On a loaded machine, a worker may be too late for a sample.
  do {
    text = output_of(top_command(worker_address), secret);
  } while (text.find("no answer for") != std::string::npos);
  check_mentions(text, "caf\xc3\xa9\"\\x1b[2J\\xc2\\x9b\\xff");
  check_mentions(text, "UNCLAIMED");
  CHECK(text.find('\x1b') == std::string::npos);
  CHECK_FALSE(accepting.ready());
  check_top_fails(run(top_command(watched.listener.address())), "secret");
}

TEST_CASE("a stopped top does not hold up the application's close") {
  const Watched watched(Config().set("top", "on").set("close_timeout", "1h"));
  Process watching(top_command(watched.listener.address(), {"--json", "--count", "100000"}));
  REQUIRE(watching.read_line());
  watching.signal(SIGSTOP);
  ok(watched.worker.clone().close().timeout(4s));
}

TEST_CASE("other commands run with the FERRY_TOP of a process that is listening there") {
  const Watched watched(Config().set("top", own_top_address()));
  const std::vector<std::string> top{"FERRY_TOP=" + own_top_address()};
  const std::string address(ok(watched.worker.address()).text());
  CHECK(run(program("ferry", {"ping", address, "--count", "1"}), top).status == 0);
}

TEST_CASE("top names the option that a process has not set") {
  const Watched watched({});
  auto accepting = watched.listener.accept();
  check_top_fails(run(top_command(watched.listener.address())), "FERRY_TOP=on");
  check_top_fails(run(top_command(std::string(ok(watched.worker.address()).text()))),
                  "FERRY_TOP=on");
  CHECK_FALSE(accepting.ready());
  check_mentions(fails(Context::create(Config().set("top", "maybe")), Errc::invalid_argument),
                 "off, on or an address");
  check_mentions(fails(Context::create(Config().set("top", "0.0.0.0:0")), Errc::unauthorized),
                 "option \"top\"");
  CHECK(run(program("ferry", {"info"}), {"FERRY_TOPIC=a", "FERRY_STOP=1"}).status == 0);
  CHECK(run(program("ferry", {"top", "127.0.0.1:1", "--interval", "nan"})).status == 2);
}

TEST_CASE("top's own address answers while user code holds the workers") {
  const std::string address = own_top_address();
  const Watched watched(Config().set("top", address));
  CHECK(watched.context.describe().workers.size() == 1);
  check_mentions(fails(watched.worker.connect(address), Errc::refused), "only ferry top");
  const HeldWorker held(watched.worker);
  check_mentions(output_of(top_command(address), {"FERRY_TOP=" + address}),
                 "user code holds its thread");
  check_top_fails(run(top_command(watched.listener.address(), {"--timeout", "0.1"})),
                  "user code holds the worker");
}

TEST_CASE("top's answer is cut to its limits") {
  const Watched watched(Config().set("top", "on").set("transports", "tcp"),
                        own_top_address() + std::string(70, '"'));
  std::vector<Endpoint> peers;
  peers.reserve(200);
  for (int count = 0; count < 200; ++count)
    peers.push_back(ok(watched.worker.connect(watched.listener.address())));
  Json worker;
  do {
    worker =
        Json::parse(output_of(top_command(watched.listener.address(), {"--json"})))["workers"][0];
  } while (worker["held"] == true);
  CHECK(worker["peers_omitted"] > 0);
  CHECK(worker["peers"].size() + worker["peers_omitted"].get<std::size_t>() == 402);
}

TEST_CASE("top shows the oldest waits first, and refuses an answer that it cannot read") {
  const Watched watched(Config().set("top", "on"));
  const auto shown_for = [&watched](const std::string& answer) {
    watched.worker.on_am(Tag("sample").in(Channel("ferry.top")),
                         [answer](const ActiveMessage&) { return Buffer::copy_of(answer); });
    return run(top_command(watched.listener.address()));
  };
  const Outcome shown =
      shown_for(R"({"version":1,"program":"p","pid":1,"host":"h","workers_omitted":0,
    "workers":[{"id":"abc","local":false,"held":false,"time_ns":1,"peers":[],"peers_omitted":0,
      "queues":{"unfinished_sends":0,"posted_receives":0,"unclaimed_messages":0,"unclaimed_bytes":0},
      "waits":[{"who":"young","what":"a","where":"","age_ns":5000000},
               {"who":"old","what":"b\u001b","where":"x.cpp:7","age_ns":2500000000}],
      "waits_omitted":4,"pending":["a receive"],"pending_omitted":0,
      "actors":["actor 9"],"actors_omitted":0}]})");
  check_mentions(
      shown.output,
      "abc     2.5 s  old    x.cpp:7  b\\x1b\nabc     5 ms   young  -        a\nand 4 more\n");
  check_mentions(shown.output, "abc     a receive\nabc     actor 9\n");
  check_top_fails(shown_for(R"({"version":2})"), "newer format");
  check_top_fails(shown_for(R"({"version":1,"workers":[3]})"), "malformed");
  check_top_fails(shown_for(std::string(100'000, '[')), "malformed");
}

TEST_CASE("top redraws a terminal until it is interrupted, or the process has gone") {
  const std::string address = own_top_address();
  Process watched(program("ferry", {"directory", "--listen", "127.0.0.1:0"}),
                  {{"FERRY_TOP=" + address}});
  REQUIRE(watched.read_line());
  const int terminal = ::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  REQUIRE((::grantpt(terminal) == 0 && ::unlockpt(terminal) == 0));
  std::vector<std::string> command = top_command(address);
  command.insert(command.begin(), {"sh", "-c", R"(exec "$@" > "$0")", ::ptsname(terminal)});
  Process drawing(command, {{"TERM=xterm"}});
  std::string shown;
  while (std::ranges::count(shown, '\x1b') < 4) {
    char letter = 0;
    REQUIRE(::read(terminal, &letter, 1) == 1);
    shown += letter;
  }
  check_mentions(shown, "\x1b[H\x1b[Jferry, process " + std::to_string(watched.id()));
  drawing.signal(SIGINT);
  CHECK(drawing.wait() == 0);
  ::close(terminal);

  Process piped(top_command(address, {"--count", "100000"}), {{}, true});
  REQUIRE(piped.read_line());
  watched.kill();
  const std::string rest = piped.read_rest();
  check_top_fails({piped.wait(), rest}, "the process has gone");
}

}  // namespace
}  // namespace ferry::testing
