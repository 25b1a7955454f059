#include <ferry/testing.hpp>
#include <random>

#include "tests/services/flow.hpp"

// Handles follow their node: across relays, reconnects and several connections.

namespace ferry::testing {
namespace {

struct Network {
  explicit Network(const Options& options = {}, std::size_t size = 3)
      : nodes(ok(Cluster::create(size, config_with(options).set("log_level", "error"),
                                 [](const Config& config) {
                                   return create_context(
                                       [](caf::actor_system_config& types) {
                                         add_types<caf::id_block::tests>(types);
                                         types.add_actor_type("servant", servant);
                                       },
                                       config);
                                 }))) {}

  /// The end at `from`. The other end stays open.
  [[nodiscard]] Endpoint connect(std::size_t from, std::size_t to) const {
    auto [dialled, accepted] = ok(nodes.connect(from, to));
    std::move(accepted).detach();
    return std::move(dialled);
  }

  /// The handle that the other end of `peer` gets for an actor which `node` has.
  [[nodiscard]] caf::actor pass(const caf::actor& actor, std::size_t node,
                                const Endpoint& peer) const {
    const std::string name = std::to_string(actor.id());
    ok(publish(nodes.context(node), name, actor));
    return ok(lookup(peer, name));
  }

  [[nodiscard]] caf::actor servant_on(std::size_t node) const {
    return ok(spawn(nodes.worker(node), servant, 0));
  }

  template <class... Args>
  [[nodiscard]] Result<std::int32_t> ask(const caf::actor& actor, Args... args) const {
    return request<std::int32_t>(nodes.worker(0), actor, args...).timeout(30s).wait();
  }

  /// Waits until node 0 has an actor connection to `to` that Ferry has dialled.
  void await_direct(std::size_t to) const {
    for (int tries = 0; tries < 3000 && ok(nodes.connections(0, to)).empty(); ++tries)
      ok(nodes.worker(0).sleep(10ms));
    fails(lookup(ok(nodes.connections(0, to)).at(0), "nobody"), Errc::not_found);
  }

  Cluster nodes;
};

/// A blocking actor on one node of a network.
struct Listening {
  Listening(const Network& network, std::size_t node)
      : self(system_of(network.nodes.context(node))) {}

  [[nodiscard]] caf::actor handle() const { return caf::actor_cast<caf::actor>(self); }

  /// The next message: a number, or "down" and its code.
  [[nodiscard]] std::string next() const {
    std::string text = "nothing";
    self->receive([&](std::int32_t number) { text = std::to_string(number); },
                  [&](const caf::down_msg& down) {
                    text = "down " + std::string(to_string(from_caf_error(down.reason).code()));
                  },
                  caf::after(30s) >> [] {});
    return text;
  }

  caf::scoped_actor self;
};

/// Told (actor, first, count), it sends that actor those numbers. It answers a number with the
/// same, and exits on a string.
caf::behavior counter_to(caf::event_based_actor* self, int /*unused*/) {
  return {
      [self](const caf::actor& to, std::int32_t first, std::int32_t count) {
        for (std::int32_t number = first; number < first + count; ++number) self->send(to, number);
      },
      [](std::int32_t number) { return number; },
      [self](const std::string& text) { self->quit(to_caf_error({Errc::refused, text})); },
  };
}

}  // namespace

TEST_CASE("a handle from a third node dials its node and outlives the relay") {
  Network network;
  const caf::actor far = network.pass(network.servant_on(2), 2, network.connect(1, 2));
  const caf::actor actor = network.pass(far, 1, network.connect(0, 1));
  const Listening monitor(network, 0);
  monitor.self->monitor(actor);
  monitor.self->monitor(node_actor(actor));
  network.await_direct(2);
  network.nodes.kill(1);
  CHECK(ok(network.ask(actor, 1)) == 1);
  CHECK_FALSE(monitor.self->has_next_message());

  // It has the address now, so it dials again by itself.
  for (Endpoint& each : ok(network.nodes.connections(0, 2))) std::move(each).abort();
  CHECK(monitor.next() == "down peer_lost");
  CHECK(monitor.next() == "down peer_lost");
  monitor.self->monitor(actor);
  caf::anon_send(actor, "keep", monitor.handle());
  ok(network.nodes.worker(0).flush());
  CHECK(ok(request<caf::actor>(network.nodes.worker(0), actor, "give")) == monitor.handle());

  network.nodes.kill(2);
  CHECK(monitor.next() == "down peer_lost");
  fails(network.ask(actor, 3), Errc::peer_lost);
  monitor.self->monitor(actor);
  CHECK(monitor.next() == "down peer_lost");
}

TEST_CASE("a node that cannot be dialled is relayed until it can") {
  Network network(Options{{"connect_timeout", "1s"}});
  network.nodes.partition(0, 2);
  const caf::actor far = network.pass(network.servant_on(2), 2, network.connect(1, 2));
  const caf::actor actor = network.pass(far, 1, network.connect(0, 1));
  CHECK(ok(network.ask(actor, 1)) == 1);
  ok(network.nodes.worker(0).sleep(1100ms));
  CHECK(ok(network.ask(actor, 2)) == 2);
  network.nodes.heal(0, 2);
  network.await_direct(2);
  CHECK(ok(network.ask(actor, 3)) == 3);

  // Two nodes may have several connections, as when both dial at once. Each is lost in its own
  // time, and the relay is used again only after the last.
  ok(network.nodes.worker(0).sleep(300ms));
  const Endpoint newest = network.connect(0, 2);
  fails(lookup(newest, "nobody"), Errc::not_found);
  const Listening monitor(network, 0);
  monitor.self->monitor(actor);
  monitor.self->monitor(node_actor(actor));
  network.nodes.partition(0, 2);
  CHECK(monitor.next() == "down peer_lost");
  CHECK(monitor.next() == "down peer_lost");
  CHECK(ok(network.ask(actor, 4)) == 4);
}

TEST_CASE("a node stays relayed if a relay forbids dialling or alone encrypts") {
  std::string option;
  SUBCASE("dial_nodes") { option = "dial_nodes"; }
  SUBCASE("encrypt") { option = "encrypt"; }
  const Options common{{"secret", "known to all three nodes"}};
  Options of_relay = common;
  of_relay.emplace_back(option, option == "encrypt" ? "on" : "off");
  const ActorNode node(common);
  Remote middle(node, of_relay);
  const ActorNode far(common);
  ok(publish(far.context, "servant", spawn(far.context, servant, 0)));
  const Listener listener =
      ok(far.worker.listen("127.0.0.1:0", [](Endpoint peer) { std::move(peer).detach(); }));
  ok(middle.endpoint.call("fetch", Buffer::copy_of(listener.address())));
  const caf::actor relayed = middle.actor("far");
  for (std::int32_t number = 0; number < 100; ++number) ok(node.ask(relayed, number));
  CHECK(ok(node.worker.describe()).endpoints.size() == 1);
  middle.process.kill();
  fails(node.ask(relayed, 1), Errc::peer_lost);
}

TEST_CASE("messages for a node that is being dialled are bounded and kept in order") {
  Network network({{"send_queue_bytes", "1M"}, {"heartbeat_timeout", "30s"}});
  const Listening receiver(network, 2);
  const caf::actor far = network.pass(receiver.handle(), 2, network.connect(1, 2));
  const caf::actor to = network.pass(far, 1, network.connect(0, 1));
  const Listening sender(network, 0);
  network.await_direct(2);
  network.nodes.kill(1);
  sender.self->monitor(to);
  network.nodes.partition(0, 2);
  for (Endpoint& each : ok(network.nodes.connections(0, 2))) std::move(each).abort();
  CHECK(sender.next() == "down peer_lost");

  sender.self->link_to(to);
  const Bytes ballast = pattern(100 * kib).freeze();
  std::int32_t sent = 0;
  for (; !sender.self->has_next_message(); ++sent) sender.self->send(to, sent, ballast);
  sender.self->receive(
      [](const caf::error& error) { CHECK(from_caf_error(error).code() == Errc::queue_full); });
  CHECK(sent == 12);
  auto room = writable(to);
  auto flushed = network.nodes.worker(0).flush();
  CHECK_FALSE((room.ready() || flushed.ready()));
  network.nodes.heal(0, 2);
  ok(std::move(room));
  ok(std::move(flushed));
  for (std::int32_t next = 0; next < sent - 1; ++next)
    receiver.self->receive([next](std::int32_t number, const Bytes&) { CHECK(number == next); });
  network.nodes.kill(2);
  sender.self->receive([](const caf::exit_msg& exit) {
    CHECK(from_caf_error(exit.reason).code() == Errc::peer_lost);
  });
}

TEST_CASE("messages stay in order when a slow relay gives way to a direct route") {
  Network network({{"dial_nodes", "off"}, {"heartbeat_timeout", "30s"}});
  const Listening receiver(network, 2);
  const caf::actor far = network.pass(receiver.handle(), 2, network.connect(1, 2));
  const caf::actor to = network.pass(far, 1, network.connect(0, 1));
  const caf::actor sender = ok(spawn(network.nodes.worker(0), counter_to, 0));
  const Listening monitor(network, 0);
  monitor.self->monitor(to);
  ok(network.nodes.delay(1, 2, 300ms));
  ok(request(network.nodes.worker(0), sender, to, 0, 100));
  const auto connect_directly = [&] {
    Endpoint direct = network.connect(2, 0);
    receiver.self->monitor(network.pass(sender, 0, direct));
    return direct;
  };

  SUBCASE("and the down message comes last") {
    const Endpoint direct = connect_directly();
    ok(request(network.nodes.worker(0), sender, to, 100, 100));
    caf::anon_send(sender, "done");
    for (int number = 0; number < 200; ++number) REQUIRE(receiver.next() == std::to_string(number));
    CHECK(receiver.next() == "down refused");
    CHECK_FALSE(monitor.self->has_next_message());
  }
  SUBCASE("or a down message says that some were lost with the relay") {
    network.nodes.cut(1, 2);
    const Endpoint direct = connect_directly();
    ok(request(network.nodes.worker(0), sender, to, 100, 1));
    network.nodes.kill(1);
    CHECK(monitor.next() == "down peer_lost");
    std::string got = receiver.next();
    for (int number = 0; got != "100"; ++number, got = receiver.next())
      REQUIRE(got == std::to_string(number));
  }
}

TEST_CASE("an answer and a down message do not overtake messages on another connection") {
  // The test kit delays all connections between two nodes alike, so one is held up by its worker.
  const Network network({{"heartbeat_timeout", "30s"}}, 2);
  const Worker slow_worker = ok(network.nodes.context(0).spawn_worker());
  const Endpoint slow = ok(slow_worker.connect(ok(network.nodes.worker(1).address())));
  const Endpoint fast = network.connect(0, 1);
  const Listening receiver(network, 0);
  const caf::actor keeper = network.pass(network.servant_on(1), 1, slow);
  ok(request(slow_worker, keeper, "keep", receiver.handle()));
  const caf::actor sender =
      network.pass(ok(spawn(network.nodes.worker(1), counter_to, 0)), 1, fast);
  receiver.self->monitor(sender);
  ok(slow_worker.set_transport_enabled("tcp", Direction::receive, false));

  receiver.self->send(sender, receiver.handle(), 0, 10);
  bool exits = false;
  SUBCASE("an answer") {}
  SUBCASE("a down message") { exits = true; }
  if (exits) receiver.self->send(sender, "done");
  auto resumed = slow_worker.sleep(200ms).then([&slow_worker](const Result<void>&) {
    slow_worker.set_transport_enabled("tcp", Direction::receive, true).detach();
  });
  if (!exits) {
    receiver.self->request(sender, caf::infinite, 10)
        .receive([&resumed](std::int32_t) { CHECK(resumed.ready()); },
                 [](const caf::error&) { FAIL("the request failed"); });
  }
  for (int number = 0; number < 10; ++number) REQUIRE(receiver.next() == std::to_string(number));
  if (exits) CHECK(receiver.next() == "down refused");
  ok(std::move(resumed));
}

TEST_CASE("an actor gets nothing from behind a message that was lost with the connection") {
  Network network({}, 2);
  const Listening receiver(network, 1);
  const Listening sender(network, 0);
  const Endpoint connection = network.connect(0, 1);
  const caf::actor to = network.pass(receiver.handle(), 1, connection);
  sender.self->send(to, sender.handle());
  receiver.self->receive([&](const caf::actor& who) { receiver.self->monitor(who); });
  // A large payload is sent only when it is fetched, and the fetch never gets there.
  network.nodes.cut(1, 0);
  sender.self->send(to, 0);
  SUBCASE("a buffer") { sender.self->send(to, pattern(3 * mib).freeze()); }
  SUBCASE("a packet") { sender.self->send(to, std::string(3 * mib, 'x')); }
  sender.self->send(to, 2);
  CHECK(receiver.next() == "0");
  CHECK(receiver.next() == "down peer_lost");
  CHECK_FALSE(receiver.self->has_next_message());
}

TEST_CASE("a handle works again on a new connection") {
  const Network network({}, 2);
  Endpoint first = network.connect(0, 1);
  const caf::actor hosted = network.servant_on(1);
  const caf::actor actor = network.pass(hosted, 1, first);
  const Listening monitor(network, 0);
  monitor.self->monitor(actor);
  std::move(first).abort();
  CHECK(monitor.next() == "down peer_lost");
  CHECK_FALSE(network.ask(actor, 1).ok());

  const Endpoint second = network.connect(0, 1);
  monitor.self->monitor(actor);
  CHECK(ok(network.ask(actor, 2)) == 2);
  CHECK(network.pass(hosted, 1, second) == actor);
  auto successor = watch(second, std::to_string(hosted.id()), actor);
  ok(request(network.nodes.worker(0), actor, "quit", "for good"));
  CHECK(monitor.next() == "down refused");
  ok(publish(network.nodes.context(1), std::to_string(hosted.id()), network.servant_on(1)));
  CHECK(ok(network.ask(ok(std::move(successor)), 3)) == 3);
}

TEST_CASE("a hub hears of a lost connection before its subscribers come back by a new one") {
  Network network({{"heartbeat_timeout", "60s"}}, 2);
  const Listening hub(network, 1);
  const Listening subscriber(network, 0);
  Endpoint connection = network.connect(0, 1);
  const caf::actor to_hub = network.pass(hub.handle(), 1, connection);
  for (int round = 0; round < 20; ++round) {
    subscriber.self->monitor(to_hub);
    subscriber.self->send(to_hub, subscriber.handle());
    if (round > 0) REQUIRE(hub.next() == "down peer_lost");
    hub.self->receive([&](const caf::actor& who) {
      hub.self->monitor(who);
      hub.self->send(who, round);
    });
    REQUIRE(subscriber.next() == std::to_string(round));
    ok(network.nodes.drop(connection));
    std::move(connection).abort();
    REQUIRE(subscriber.next() == "down peer_lost");
    connection = network.connect(0, 1);
  }
}

TEST_CASE("a node is not down while another connection to it is left") {
  const Network network({}, 2);
  Endpoint first = network.connect(0, 1);
  Endpoint second = network.connect(0, 1);
  const caf::actor actor = network.pass(network.servant_on(1), 1, first);
  const caf::actor linked = ok(spawn_linked(first, "servant", 0));
  const caf::actor unlinked = ok(spawn_remote(first, "servant", 0));
  fails(lookup(second, "nobody"), Errc::not_found);
  const Listening of_actor(network, 0);
  const Listening of_node(network, 0);
  const Listening there(network, 1);
  of_actor.self->monitor(actor);
  of_node.self->monitor(node_actor(actor));
  there.self->monitor(system_of(network.nodes.context(1)).registry().get(linked.id()));
  std::move(first).abort();
  CHECK(of_actor.next() == "down peer_lost");
  CHECK(ok(network.ask(actor, 1)) == 1);
  CHECK(ok(network.ask(linked, 2)) == 2);
  CHECK_FALSE(of_node.self->has_next_message());

  std::move(second).abort();
  CHECK(of_node.next() == "down peer_lost");
  CHECK(there.next() == "down peer_lost");
  const Endpoint third = network.connect(0, 1);
  CHECK(ok(network.ask(unlinked, 3)) == 3);
  fails(network.ask(linked, 4), Errc::closed);
}

TEST_CASE("under random changes of route numbers come in order and every request ends") {
  for (unsigned seed = 1; seed <= 6; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Network network({{"heartbeat_timeout", "30s"}, {"dial_nodes", seed % 2 == 0 ? "on" : "off"}});
    const Listening receiver(network, 2);
    const Endpoint to_relay = network.connect(0, 1);
    const Endpoint from_relay = network.connect(1, 2);
    const caf::actor to = network.pass(network.pass(receiver.handle(), 2, from_relay), 1, to_relay);
    const caf::actor echo =
        network.pass(network.pass(network.servant_on(2), 2, from_relay), 1, to_relay);
    const caf::actor sender = spawn(network.nodes.context(0), counter_to, 0);
    const Listening monitor(network, 0);
    monitor.self->monitor(to);
    ok(network.nodes.delay(1, 2, std::chrono::milliseconds(random() % 20)));
    std::vector<Endpoint> direct;
    std::vector<Future<std::int32_t>> requests;
    const bool loses = seed > 2;
    constexpr std::int32_t rounds = 40;
    for (std::int32_t round = 0; round < rounds; ++round) {
      caf::anon_send(sender, to, 50 * round, 50);
      requests.push_back(request<std::int32_t>(network.nodes.worker(0), echo, round).timeout(30s));
      if (const auto step = random() % 6; step == 0) {
        static_cast<void>(lookup(direct.emplace_back(network.connect(0, 2)), "nobody").wait());
      } else if (step == 1 && loses && !direct.empty()) {
        std::move(direct.back()).abort();
        direct.pop_back();
      }
      ok(network.nodes.worker(0).sleep(1ms));
    }
    for (auto& each : requests) CHECK_FALSE(each.wait() == Errc::timed_out);
    std::int32_t next = 0;
    const auto take = [&next](std::int32_t number) { next = number == next ? number + 1 : -1; };
    for (int waits = 0;
         next >= 0 && next < 50 * rounds && waits < 3000 && !monitor.self->has_next_message();)
      receiver.self->receive(take, caf::after(10ms) >> [&waits] { ++waits; });
    if (next != 50 * rounds) CHECK((loses && monitor.next() == "down peer_lost"));
  }
}

}  // namespace ferry::testing
