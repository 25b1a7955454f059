#include <future>
#include <mutex>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Counters counters_of(const Endpoint& peer) { return ok(peer.describe()).counters; }

}  // namespace

TEST_CASE("counters follow the traffic and outlast their endpoints") {
  Pair pair(each_link(), echo);
  for (const std::size_t size : {std::size_t{10}, mib}) {
    ok(pair.peer().send(1, pattern(size)));
    ok(pair.peer().recv(1));
  }
  const auto waiting = pair.peer().recv(2);
  const auto for_any = pair.worker.recv(3);
  const Counters counters = counters_of(pair.peer());
  CHECK(counters.messages_sent == 2);
  CHECK(counters.messages_received == 2);
  CHECK(counters.bytes_sent == mib + 10);
  CHECK(counters.bytes_received == mib + 10);
  CHECK(counters.posted_receives == 1);
  CHECK(ok(pair.worker.describe()).counters.posted_receives == 2);
  ok(pair.take_peer().close());
  const WorkerInfo after = ok(pair.worker.describe());
  CHECK(after.endpoints.empty());
  CHECK(after.counters.bytes_sent == mib + 10);
  CHECK(after.counters.posted_receives == 1);
}

TEST_CASE("a sender that is held back shows its stall and the reason") {
  const Node node({{"receive_budget", "256k"}});
  const Loopback ends(node.worker);
  for (int count = 0; count < 1000; ++count) ends.client.send(7, pattern(kib)).detach();
  fails(ends.client.flush().timeout(300ms), Errc::timed_out);
  const Counters sending = counters_of(ends.client);
  CHECK(sending.stalled_on_credit > 0s);
  CHECK(sending.unfinished_sends > 500);
  CHECK(counters_of(ends.server).unclaimed_messages == sending.messages_sent);
  CHECK(counters_of(ends.server).unclaimed_bytes > 128 * kib);
  const auto mistaken = ends.server.recv(TagPattern::masked(8, 0xf8).in(Channel(3U)));
  const std::string dump = node.context.dump();
  for (const char* part :
       {"\n  worker ", "\n    listener on 127.0.0.1:", "\n    endpoint ",
        "x send for tag 7: waits for credit, because the peer's receive budget is full",
        "x message for tag 7: waits for a receive",
        "1 x receive for tag 8 under mask 0xf8 in channel 3: waits for a message"})
    check_mentions(dump, part);

  for (int count = 0; count < 1000; ++count) ok(ends.server.recv(7));
  ok(ends.client.flush());
  const auto stalled = counters_of(ends.client).stalled_on_credit;
  CHECK(counters_of(ends.client).stalled_on_credit == stalled);
}

TEST_CASE("a dump stays short and names a worker that is stuck") {
  const Node node;
  std::vector<Future<From<Message>>> receives(1000);
  for (std::size_t tag = 0; tag < receives.size(); ++tag) receives[tag] = node.worker.recv(tag);
  const auto from_inside = [&node]() -> Task<std::string> { co_return node.context.dump(1h); };
  check_mentions(ok(node.worker.block_on(from_inside)), "984 x receive for other tags");

  std::promise<void> held;
  std::promise<void> released;
  node.worker.post([&held, release = released.get_future()] {
    held.set_value();
    release.wait();
  });
  held.get_future().wait();
  check_mentions(node.context.dump(10ms), "does not answer: user code holds its thread");
  released.set_value();
}

TEST_CASE("Prometheus text has each family once and escapes a peer's address") {
  WorkerInfo worker{0xab, false, {}, {}, {{0xac, "unix:@a\"b\\\n\xff", true, "shm", "", {}}}};
  worker.endpoints[0].counters.bytes_sent = 12;
  worker.counters.stalled_on_credit = 1500ms;
  const std::string text = to_prometheus(std::vector{worker, WorkerInfo()});
  check_mentions(text, R"(
# TYPE ferry_endpoint_sent_bytes_total counter
ferry_endpoint_sent_bytes_total{worker="ab",endpoint="ac",peer="unix:@a\"b\\%0A%FF",transport="shm"} 12
)");
  check_mentions(text, R"(
ferry_worker_credit_stall_seconds_total{worker="ab"} 1.5
ferry_worker_credit_stall_seconds_total{worker="0"} 0
)");
  check_mentions(to_prometheus(worker), "# TYPE ferry_worker_posted_receives gauge\n");
}

TEST_CASE("the application's sink gets the log and may throw") {
  std::vector<std::pair<LogLevel, std::string>> entries;
  {
    const Context context =
        ok(Context::create(Config().log_to([&](LogLevel level, std::string_view line) {
          entries.emplace_back(level, line);
          throw std::runtime_error("the disk is full");
        })));
    const Worker worker = ok(context.spawn_worker());
    worker.spawn([]() -> Task<Result<void>> { co_return Error(Errc::refused, "two\nlines"); })
        .detach();
    ok(worker.sleep(1ms));
  }
  REQUIRE(entries.size() == 1);
  CHECK(entries[0].first == LogLevel::warn);
  check_mentions(entries[0].second, "two\\x0alines");
}

}  // namespace ferry::testing
