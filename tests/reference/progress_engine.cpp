#include <csignal>
#include <future>
#include <random>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// A local worker that has finished starting.
struct QuietNode : Node {
  QuietNode() : Node({}, true) {
    while (turn() > 0) {
    }
  }
  [[nodiscard]] std::size_t turn() const { return ok(worker.progress()); }
};

}  // namespace

TEST_CASE("send and receive progress can each be switched off and on") {
  Pair pair(each_link(), echo);
  const std::string link = pair.peer().transport();
  ok(pair.worker.set_transport_enabled(link, Direction::send, false));
  auto sending = pair.peer().send_copy(1, "held");
  fails(pair.peer().recv(1).timeout(20ms), Errc::timed_out);
  CHECK_FALSE(sending.ready());

  ok(pair.worker.set_transport_enabled(link, Direction::receive, false));
  ok(pair.worker.set_transport_enabled(link, Direction::send, true));
  ok(sending.wait());
  fails(pair.peer().recv(1).timeout(20ms), Errc::timed_out);

  ok(pair.worker.set_transport_enabled(link, Direction::receive, true));
  CHECK(text_of(ok(pair.peer().recv(1))) == "held");
  check_mentions(fails(pair.worker.set_transport_enabled("pigeon", Direction::send, false),
                       Errc::invalid_argument),
                 "pigeon");
  check_mentions(
      fails(pair.worker.set_transport_enabled(link, Direction{7}, false), Errc::invalid_argument),
      "direction 7");
}

TEST_CASE("switching one transport off leaves the other running") {
  const Node node;
  ok(node.worker.set_transport_enabled(" TCP ", Direction::send, false));
  const Loopback ends(node.worker);
  REQUIRE(ends.client.transport() == "shm");
  ok(ends.client.send_copy(1, "through"));
  CHECK(text_of(ok(ends.server.recv(1))) == "through");
}

TEST_CASE("a hundred random switches with traffic in flight lose and reorder nothing") {
  Pair pair(each_link(), echo);
  const std::string link = pair.peer().transport();
  const auto size_of = [](std::uint64_t index) { return index % 7 == 0 ? 300 * kib : index; };
  std::mt19937 random(1);
  std::uint64_t sent = 0;
  for (int round = 0; round < 100; ++round) {
    for (int count = 0; count < 5; ++count, ++sent)
      pair.peer().send(1, pattern(size_of(sent), sent)).detach();
    ok(pair.worker.set_transport_enabled(
        link, random() % 2 == 0 ? Direction::send : Direction::receive, random() % 2 == 0));
    ok(pair.worker.sleep(random() % 300 * 1us));
  }
  for (const auto direction : {Direction::send, Direction::receive})
    ok(pair.worker.set_transport_enabled(link, direction, true));
  for (std::uint64_t index = 0; index < sent; ++index)
    REQUIRE(has_pattern(ok(pair.peer().recv(1)), size_of(index), index));
}

TEST_CASE("failure detection goes on while progress is off") {
  const Options link = each_link();
  for (const int signal : {SIGKILL, SIGSTOP}) {
    Options options = link;
    options.emplace_back("heartbeat_timeout", signal == SIGKILL ? "1h" : "1s");
    Pair pair(options, idle);
    for (const auto direction : {Direction::send, Direction::receive}) {
      ok(pair.worker.set_transport_enabled(pair.peer().transport(), direction, false));
    }
    pair.process().signal(signal);
    CHECK(pair.await_ending().code() == Errc::peer_lost);
  }
}

TEST_CASE_FIXTURE(QuietNode, "a one-shot callback runs once and counts as work") {
  int calls = 0;
  Callback handle;
  SUBCASE("from this thread") {
    handle = worker.post([&calls] { ++calls; });
  }
  SUBCASE("from another thread") {
    std::thread([&] { handle = worker.post([&calls] { ++calls; }); }).join();
  }
  CHECK(static_cast<bool>(handle));
  CHECK(calls == 0);
  CHECK(turn() > 0);
  CHECK(calls == 1);
  CHECK(turn() == 0);
  CHECK(calls == 1);
  CHECK_FALSE(handle.remove());
}

TEST_CASE_FIXTURE(QuietNode, "a callback can register another") {
  std::string order;
  worker.post([&] {
    worker.post([&order] { order += "inner"; });
    order += "outer ";
  });
  CHECK(turn() == 1);
  CHECK(order == "outer ");
  CHECK(turn() == 1);
  CHECK(order == "outer inner");
  CHECK(turn() == 0);
}

TEST_CASE_FIXTURE(QuietNode,
                  "a callback removed before it has run never runs and its handle is empty") {
  int calls = 0;
  Callback handle = worker.post([&calls] { ++calls; });
  CHECK(handle.remove());
  CHECK_FALSE(static_cast<bool>(handle));
  CHECK(turn() == 0);
  CHECK(calls == 0);
}

TEST_CASE_FIXTURE(QuietNode, "a repeating callback runs in each turn until it is removed") {
  int calls = 0;
  Callback handle = worker.each_turn([&calls] { return ++calls < 3; });
  CHECK(turn() == 1);
  CHECK(turn() == 1);
  CHECK(turn() == 0);
  CHECK(handle.remove());
  CHECK(turn() == 0);
  CHECK(calls == 3);
}

TEST_CASE("a callback wakes a sleeping worker") {
  const Node node({{"progress", "blocking"}});
  std::promise<std::thread::id> thread;
  node.worker.post([&thread] { thread.set_value(std::this_thread::get_id()); });
  CHECK(thread.get_future().get() != std::this_thread::get_id());
}

}  // namespace ferry::testing
