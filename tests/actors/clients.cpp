// `Client`, and `Endpoint::closed`.

#include <ferry/client.hpp>
#include <ferry/queue.hpp>
#include <iostream>
#include <latch>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// No other test can take such an address while its server is away.
std::string address_of_this_test() { return "unix:@ferry-client-" + std::to_string(::getpid()); }

/// Answers the call "name" with `arguments[1]`, and never answers "hang".
void serve_name(const std::vector<std::string>& arguments) {
  const Node node;
  node.worker.on_am("name", [&](ActiveMessage&&) { return Buffer::copy_of(arguments[1]); });
  node.worker.on_am("hang", [&](ActiveMessage&&) -> Task<void> {
    std::cout << "hanging" << std::endl;  // NOLINT(performance-avoid-endl)
    static_cast<void>(co_await node.worker.sleep(1h));
  });
  const Listener listener =
      ok(node.worker.listen(arguments[0], [](Endpoint peer) { std::move(peer).detach(); }));
  ok(node.worker.sleep(1h));
}

Task<Result<std::string>> ask_name(const Client& client) {
  FERRY_CO_TRY(const Endpoint peer, co_await client.endpoint());
  FERRY_CO_TRY(const Buffer name, co_await peer.call("name", Buffer()));
  co_return text_of(name);
}

}  // namespace

TEST_CASE("closed() tells a clean ending from a lost peer, also afterwards") {
  Node node;
  Loopback ends(node.worker);
  auto here = ends.client.closed();
  auto there = ends.server.closed();
  fails(ends.server.closed().timeout(1ms), Errc::timed_out);
  SUBCASE("the last handle is dropped") {
    static_cast<void>(Endpoint(std::move(ends.client)));
    ok(there.wait());
    ok(ends.server.closed());
  }
  SUBCASE("aborted") {
    std::move(ends.client).abort();
    fails(there.wait(), Errc::peer_lost);
    fails(ends.server.closed(), Errc::peer_lost);
  }
  SUBCASE("the context has stopped") {
    ok(std::move(node.context).shutdown());
    ok(ends.client.closed());
  }
  ok(std::move(here));
}

TEST_CASE("a wait for closed() that is given up leaves nothing behind") {
  const Node node({}, true);
  const Loopback ends(node.worker);
  const auto give_up = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      ends.client.closed().detach();
      ok(node.worker.progress());
    }
    return heap_in_use();
  };
  const std::size_t before = give_up(100);
  CHECK(give_up(10'000) < before + 200 * kib);
}

TEST_CASE("a client waits for its server, and finds it again after a kill") {
  const Node node({{"connect_timeout", "100s"}});
  const std::string address = address_of_this_test();
  const Client client(node.worker, address);
  auto first_name = node.worker.spawn(ask_name, client.clone());
  Process first(command_for(serve_name, {address, "first"}));
  CHECK(ok(std::move(first_name)) == "first");
  CHECK(client.endpoint().ready());
  CHECK(ok(client.endpoint()) == ok(client.endpoint()));

  const auto call_through_a_kill = [&]() -> Task<Result<std::string>> {
    FERRY_CO_TRY(const Endpoint peer, co_await client.endpoint());
    const auto lost = co_await peer.call("hang", Buffer());
    CHECK(lost == Errc::peer_lost);
    co_return co_await ask_name(client);
  };
  auto second_name = node.worker.spawn(call_through_a_kill);
  CHECK(first.read_line() == "hanging");
  first.kill();
  Process second(command_for(serve_name, {address, "second"}));
  CHECK(ok(std::move(second_name)) == "second");
  second.kill();
}

TEST_CASE("a client that cannot connect says why") {
  Node node({{"connect_timeout", "200ms"}});
  const Client nowhere(node.worker, address_of_this_test());
  // On a machine that stalls, the limit can pass before any dial has failed.
  Result<Endpoint> outcome = nowhere.endpoint().wait();
  while (outcome == Errc::timed_out) outcome = nowhere.endpoint().wait();
  check_mentions(fails(std::move(outcome), Errc::refused), address_of_this_test());

  const Node patient({{"connect_timeout", "1h"}});
  const Client malformed(patient.worker, "no port");
  check_mentions(fails(malformed.endpoint(), Errc::invalid_argument), "no port");
  CHECK(malformed.endpoint().ready());
  auto client = std::make_optional<Client>(patient.worker, address_of_this_test());
  check_mentions(fails(client->endpoint().timeout(1ms), Errc::timed_out), address_of_this_test());
  auto waiting = client->endpoint();
  client.reset();
  check_mentions(fails(std::move(waiting), Errc::closed), "was dropped");

  ok(std::move(node.context).shutdown());
  fails(nowhere.endpoint(), Errc::closed);
}

TEST_CASE("a client of a worker address replaces a closed connection, and closes it when dropped") {
  const Node node;
  const Worker server = ok(node.context.spawn_worker());
  auto client = std::make_optional<Client>(node.worker, ok(server.address()));
  const auto other_end = [&] {
    ok(ok(client->endpoint()).send_copy(1, "hello"));
    return ok(server.recv(1)).sender;
  };
  const Endpoint old = ok(client->endpoint());
  auto closing = other_end().close();
  fails(old.recv(2), Errc::peer_closed);
  CHECK(ok(client->endpoint()) != old);
  ok(std::move(closing));
  const Endpoint second = other_end();
  client.reset();
  ok(second.closed());
}

TEST_CASE("a client whose next dial gets no answer does not report the last connection's ending") {
  const Node node({{"connect_timeout", "300ms"}});
  const Node server;
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  const Client client(node.worker, listener.address());
  Result<Endpoint> first = client.endpoint().wait();
  while (first == Errc::timed_out) first = client.endpoint().wait();
  std::latch released(1);
  std::latch held(1);
  server.worker.post([&] {
    held.count_down();
    released.wait();
  });
  held.wait();
  std::move(*first).abort();
  ok(node.worker.sleep(0s));
  fails(client.endpoint(), Errc::timed_out);
  released.count_down();
  ok(server.worker.sleep(0s));
}

TEST_CASE("a client backs off from a peer that accepts and hangs up") {
  const Node node;
  const Queue<std::chrono::steady_clock::time_point> arrivals(node.worker, 100);
  const Listener listener =
      ok(node.worker.listen("127.0.0.1:0", [sender = arrivals.sender()](Endpoint /*dropped*/) {
        static_cast<void>(sender.try_push(std::chrono::steady_clock::now()));
      }));
  const Client client(node.worker, listener.address());
  const auto first = ok(arrivals.pop());
  for (int dial = 0; dial < 4; ++dial) ok(arrivals.pop());
  // The five pauses are at least half of 10, 20, 40, 80 and 160 ms.
  CHECK(ok(arrivals.pop()) - first >= 155ms);
}

}  // namespace ferry::testing
