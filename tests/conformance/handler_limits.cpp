#include <atomic>
#include <csignal>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// A handler's task that ends once a message has come on `gate`.
Task<void> hold_until_told(Endpoint gate, Buffer /*payload*/, std::atomic<std::uint64_t>& ended) {
  const auto told = co_await gate.probe("open");
  ended += told ? 1 : 0;
}

/// Calls back with one less in the header, until that is 0.
void serve_countdown(const Worker& worker) {
  worker.on_am("count down", [](ActiveMessage call) -> Task<Result<Buffer>> {
    const std::uint32_t left = ok(call.header.as<std::uint32_t>());
    if (left == 0) co_return std::move(call.data);
    const std::uint32_t next = left - 1;
    CallOptions options;
    options.header = std::as_bytes(std::span(&next, 1));
    auto reply = call.sender.call("count down", std::move(call.data), options);
    co_return co_await reply;
  });
}

Future<Buffer> count_down(const Endpoint& peer, std::uint32_t from, std::size_t size) {
  return peer.call("count down", pattern(size, from),
                   {.header = std::as_bytes(std::span(&from, 1))});
}

void make_nested_calls(Side& side) {
  serve_countdown(side.worker);
  side.tell();
  side.hear();
  const auto size_of = [](std::uint32_t index) { return index % 16 == 0 ? 300 * kib : 4 * kib; };
  std::vector<Future<Buffer>> replies;
  const std::uint32_t count = thinned_when_slow(300U, 60U);
  replies.reserve(count);
  for (std::uint32_t index = 0; index < count; ++index)
    replies.push_back(count_down(side.peer(), index % 5, size_of(index)));
  for (std::uint32_t index = 0; index < count; ++index) {
    const Buffer reply = ok(replies[index].wait());
    REQUIRE(has_pattern(reply.bytes(), size_of(index), index % 5));
  }
  side.tell();
  side.hear();
}

}  // namespace

TEST_CASE("calls that call back in both directions never deadlock at a limit") {
  const Options link = each_link({{"receive_budget", "256K"}, {"worker_receive_budget", "256K"}});
  for (const char* concurrency : {"1", "1024"}) {
    CAPTURE(concurrency);
    Options options = link;
    options.emplace_back("handler_concurrency", concurrency);
    Pair pair(options, make_nested_calls);
    make_nested_calls(pair);
    pair.finish();
  }
}

TEST_CASE("handlers that wait for a peer's handlers by tagged messages do not deadlock") {
  const Node node(each_link({{"handler_concurrency", "2"}}));
  node.worker.on_am("inner", [](const ActiveMessage& message) {
    message.sender.send_copy("result", "").detach();
  });
  node.worker.on_am("outer", [](ActiveMessage call) -> Task<Result<Bytes>> {
    FERRY_CO_TRY(co_await call.sender.am_send_copy("inner", ""));
    FERRY_CO_TRY(co_await call.sender.recv("result"));
    co_return Bytes();
  });
  const Loopback link(node.worker);
  auto replies = ok(node.worker.block_on([&link]() -> Task<std::vector<Future<Buffer>>> {
    std::vector<Future<Buffer>> started;
    started.reserve(40);
    for (int count = 0; count < 40; ++count)
      started.push_back((count % 2 == 0 ? link.client : link.server).call("outer", Bytes()));
    co_return started;
  }));
  for (auto& reply : replies) ok(reply.wait());
}

TEST_CASE("a cycle of calls fails at the limit, and says so") {
  const Node node(each_link({{"handler_concurrency", "8"}, {"call_timeout", "5min"}}));
  serve_countdown(node.worker);
  const Loopback link(node.worker);
  check_mentions(fails(count_down(link.client, ~0U, 8), Errc::would_deadlock), "in a cycle");
  ok(count_down(link.client, 40, 8));
}

TEST_CASE("handlers that all wait for flushes which cannot end are told so") {
  const Node node(
      each_link({{"receive_budget", "256K"}, {"call_timeout", "5min"}, {"log_level", "error"}}));
  node.worker.on_am(1, [](ActiveMessage call) -> Task<Result<Bytes>> {
    FERRY_CO_TRY(co_await call.sender.flush());
    co_return Bytes();
  });
  const Loopback link(node.worker);
  std::vector<Future<Buffer>> replies;
  ok(node.worker.block_on([&]() -> Task<void> {
    for (int count = 0; count < 60; ++count)
      replies.push_back((count % 2 == 0 ? link.client : link.server).call(1, pattern(30 * kib)));
    co_return;
  }));
  std::size_t told = 0;
  for (auto& reply : replies) {
    const auto outcome = reply.wait();
    if (outcome) continue;
    CHECK(outcome.error().code() == Errc::would_deadlock);
    ++told;
  }
  CHECK(told > 0);
}

TEST_CASE("what a handler sends keeps its order while no handler is held up") {
  const Node node(each_link());
  const Loopback link(node.worker);
  std::vector<std::size_t> sizes;
  node.worker.on_am("note", [&sizes](const ActiveMessage& call) {
    sizes.push_back(call.data.size());
    return Bytes();
  });
  node.worker.on_am("go", [&link](ActiveMessage /*call*/) -> Task<Result<Buffer>> {
    co_return co_await link.client.call("note", Bytes());
  });
  const std::size_t large = thinned(16 * mib, mib);
  auto first = link.client.call("note", pattern(large));
  ok(link.server.call("go", Bytes()));
  ok(first.wait());
  CHECK(sizes == std::vector<std::size_t>{large, 0});
}

TEST_CASE("plain messages keep their order at a limit, while their handlers make calls") {
  const Node node(each_link({{"handler_concurrency", "1"}}));
  const Loopback link(node.worker);
  std::uint64_t sent = 0;
  std::vector<std::uint64_t> started;
  const auto send_next = [&] {
    link.client.am_send_copy("event", std::as_bytes(std::span(&sent, 1))).detach();
    ++sent;
  };
  node.worker.on_am("ask", [](const ActiveMessage& /*call*/) { return Bytes(); });
  node.worker.on_am("event", [&started](ActiveMessage event) -> Task<void> {
    started.push_back(ok(event.data.as<std::uint64_t>()));
    const auto answer = co_await event.sender.call("ask", Bytes());
    CHECK(answer);
  });
  node.worker.on_am("send", [&](ActiveMessage /*call*/) -> Task<Bytes> {
    send_next();
    co_return Bytes();
  });
  ok(node.worker.block_on([&]() -> Task<void> {
    for (int round = 0; round < 20; ++round) {
      for (int count = 0; count < 10; ++count) send_next();
      const auto done = co_await link.server.call("send", Bytes());
      CHECK(done);
    }
  }));
  ok(link.client.call("ask", Bytes()));
  CHECK(started.size() == 220);
  CHECK(std::ranges::is_sorted(started));
}

TEST_CASE("the payloads of slow handlers stay within their allowance") {
  Pair pair(each_link({{"receive_budget", "4M"}, {"log_level", "error"}}), [](Side& side) {
    side.hear();
    const Bytes data = pattern(512 * kib).freeze();
    std::uint64_t sent = 0;
    while (side.peer().am_send(1, data).timeout(sent < 8 ? 1min : 500ms).wait()) ++sent;
    CHECK(sent <= 16);
    ok(side.peer().send_value("sent", sent));
    side.hear();
  });
  const Loopback gate(pair.worker);
  std::atomic<std::uint64_t> ended = 0;
  pair.worker.on_am(1, [&](ActiveMessage message) {
    return hold_until_told(gate.server.clone(), std::move(message.data), ended);
  });
  pair.tell();
  const auto sent = ok(pair.peer().recv_value<std::uint64_t>("sent"));
  ok(gate.client.send_copy("open", ""));
  while (ended < sent) ok(pair.worker.sleep(1ms));
  pair.tell();
  pair.finish();
  CHECK(ended == sent);
}

TEST_CASE("the replies for a frozen caller stay within the handlers' allowance") {
  Pair pair(each_link({{"receive_budget", "4M"}, {"cross_memory_attach", "off"}}), [](Side& side) {
    std::vector<Future<Buffer>> replies;
    replies.reserve(40);
    side.hear();
    ok(side.worker.set_transport_enabled(side.peer().transport(), Direction::receive, false));
    for (int count = 0; count < 40; ++count) replies.push_back(side.peer().call(1, Bytes()));
    // `tell` has a lane of its own, and on a full link it would overtake the calls that wait.
    while (ok(side.peer().describe()).counters.messages_sent < 40) ok(side.worker.sleep(1ms));
    side.tell();
    ok(side.peer().describe());
    std::raise(SIGSTOP);
    ok(side.worker.set_transport_enabled(side.peer().transport(), Direction::receive, true));
    for (auto& reply : replies) CHECK(ok(reply.wait()).size() == 512 * kib);
  });
  std::atomic<int> answered = 0;
  pair.worker.on_am(1, [&answered](const ActiveMessage& /*call*/) {
    ++answered;
    return pattern(512 * kib);
  });
  pair.tell();
  pair.hear();
  while (answered < 6) ok(pair.worker.sleep(1ms));
  CHECK(ok(pair.peer().describe()).counters.unclaimed_messages == 34);
  while (answered < 40) {
    pair.process().signal(SIGCONT);
    ok(pair.worker.sleep(10ms));
  }
  pair.finish();
}

TEST_CASE("peers that send and leave lose nothing that was confirmed, within bounded memory") {
  const Options options = each_link({{"worker_receive_budget", "1M"}, {"log_level", "off"}});
  const Node server(options);
  const Node client(options);
  const auto keep = [](Endpoint peer) { std::move(peer).detach(); };
  const Listener listener = ok(server.worker.listen("127.0.0.1:0", keep));
  server.worker.on_am("status", [](const ActiveMessage& /*call*/) { return Bytes::copy_of("up"); });

  std::uint64_t confirmed = 0;
  for (int refused = 0; refused < 3;) {
    Endpoint peer = ok(client.worker.connect(listener.address()));
    CHECK(text_of(ok(peer.call("status", Bytes()))) == "up");
    const auto limit = confirmed < 16 ? 1min : 300ms;
    if (!peer.send(1, pattern(32 * kib, confirmed)).timeout(limit).wait()) {
      ++refused;
      continue;
    }
    ok(std::move(peer).close());
    REQUIRE(++confirmed < 64);
  }
  for (std::uint64_t index = 0; index < confirmed; ++index)
    REQUIRE(has_pattern(ok(server.worker.recv(1)), 32 * kib, index));
  const Endpoint peer = ok(client.worker.connect(listener.address()));
  ok(peer.send(1, pattern(32 * kib)));
  ok(peer.flush());
}

TEST_CASE("the handlers get every message of peers that have left") {
  const Options options = each_link(
      {{"worker_receive_budget", "1M"}, {"handler_concurrency", "4"}, {"log_level", "off"}});
  const Node server(options);
  const Node client(options);
  const Loopback gate(server.worker);
  std::atomic<std::uint64_t> ended = 0;
  server.worker.on_am(1, [&](ActiveMessage message) {
    return hold_until_told(gate.server.clone(), std::move(message.data), ended);
  });
  const auto keep = [](Endpoint peer) { std::move(peer).detach(); };
  const Listener listener = ok(server.worker.listen("127.0.0.1:0", keep));
  for (int count = 0; count < 6; ++count) {
    Endpoint peer = ok(client.worker.connect(listener.address()));
    for (int index = 0; index < 20; ++index) ok(peer.am_send(1, pattern(8 * kib)));
    ok(std::move(peer).close());
  }
  ok(gate.client.send_copy("open", ""));
  while (ended < 120) ok(server.worker.sleep(1ms));
  CHECK(ended == 120);
}

TEST_CASE("answered calls are not counted as lost") {
  Pair pair(each_link(), [](Side& side) {
    side.worker.on_am(1, [](const ActiveMessage& /*call*/) { return Bytes(); });
    side.tell();
    idle(side);
  });
  pair.hear();
  for (int count = 0; count < 100; ++count) ok(pair.peer().call(1, Bytes()));
  pair.process().signal(SIGKILL);
  CHECK(pair.await_ending().code() == Errc::peer_lost);
  ok(pair.take_peer().close());
}

}  // namespace ferry::testing
