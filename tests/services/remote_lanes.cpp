#include "tests/faults/relay.hpp"
#include "tests/services/flow.hpp"

namespace ferry::testing {
namespace {

/// Answers a size with that many bytes, and bytes with their size.
caf::behavior sizer(caf::event_based_actor* /*self*/, int /*unused*/) {
  return {[](const Bytes& bytes) { return static_cast<std::int32_t>(bytes.size()); },
          [](std::int32_t size) { return pattern(static_cast<std::size_t>(size)).freeze(); }};
}

/// Sends its asker that many numbered messages, and then answers.
caf::behavior flooder(caf::event_based_actor* self, std::size_t size) {
  return {[self, ballast = pattern(size).freeze()](std::int32_t count) {
    const auto asker = caf::actor_cast<caf::actor>(self->current_sender());
    for (std::int32_t number = 0; number < count; ++number) self->send(asker, number, ballast);
    return count;
  }};
}

/// Counts on in messages and answers of mixed sizes, one of each for a request.
caf::behavior alternator(caf::event_based_actor* self, int /*unused*/) {
  return {[self](std::int32_t round) {
    const auto ballast = [](bool large) { return pattern(large ? 700 * kib : 1).freeze(); };
    self->send(caf::actor_cast<caf::actor>(self->current_sender()), 2 * round,
               ballast(round % 7 == 0));
    self->make_response_promise().deliver(2 * round + 1, ballast(round % 5 == 0));
  }};
}

}  // namespace

TEST_CASE("a large message or answer holds up no other actor's") {
  const Options options{{"transports", "tcp"}};
  const ActorNode server(options);
  const ActorNode client(options);
  for (const char* name : {"bulk", "quick"})
    ok(publish(server.context, name, spawn(server.context, sizer, 0)));
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  Relay relay(listener.address());
  const Endpoint peer = ok(client.worker.connect(relay.address()));
  const caf::actor bulk = ok(lookup(peer, "bulk"));
  const caf::actor quick = ok(lookup(peer, "quick"));
  constexpr std::int32_t large = 32 << 20;
  for (const bool as_answer : {false, true}) {
    relay.microseconds_per_kib = 100;
    auto slow = as_answer ? client.ask(bulk, large) : client.ask(bulk, pattern(large).freeze());
    const Worker& sender = as_answer ? server.worker : client.worker;
    while (ok(sender.describe()).counters.bytes_sent < large) ok(sender.sleep(1ms));
    ok(client.ask(quick, 1));
    CHECK_FALSE(slow.ready());
    relay.microseconds_per_kib = 0;
    ok(slow.wait());
  }
}

TEST_CASE("messages and answers between two actors keep one order") {
  const Linked nodes(each_link({{"receive_budget", "1M"}}));
  constexpr std::int32_t rounds = 100;
  std::promise<std::int32_t> in_order;
  const auto asker = [&in_order](caf::event_based_actor* self, const caf::actor& other) {
    const auto count = [&in_order, self, next = std::make_shared<std::int32_t>(0)](
                           std::int32_t number, const Bytes& /*ballast*/) {
      const bool expected = number == *next;
      if (expected) ++*next;
      if (expected && *next < 2 * rounds) return;
      in_order.set_value(*next);
      self->quit();
    };
    for (std::int32_t round = 0; round < rounds; ++round)
      self->request(other, caf::infinite, round).then(count);
    return caf::behavior{count};
  };
  ok(spawn(nodes.client.worker, asker, nodes.remote(spawn(nodes.server.context, alternator, 0))));
  CHECK(in_order.get_future().get() == 2 * rounds);
}

TEST_CASE("an answer gets to an actor that skips its sender's flood until then") {
  const Linked nodes;
  const Observer asker(nodes.client);
  asker.self->request(nodes.remote(spawn(nodes.server.context, flooder, 100 * kib)), 60s, 100)
      .receive([](std::int32_t) {}, [](const caf::error&) { FAIL("no answer"); });
  receive_numbered(asker, 100);
}

TEST_CASE("stuck actors stay within the budget and stop neither other actors nor their answers") {
  const Linked nodes(each_link({{"receive_budget", "2M"}}));
  const std::uint64_t before = ok(nodes.to_client.describe()).counters.bytes_received;
  std::list<Observer> stuck;
  for (int count = 0; count < 8; ++count)
    send_numbered(nodes.remote(stuck.emplace_back(nodes.server).handle()), 200, 16 * kib);
  fails(nodes.to_server.flush().timeout(200ms), Errc::timed_out);
  CHECK(ok(nodes.to_client.describe()).counters.bytes_received - before < 5 * mib);

  const caf::actor other = nodes.remote(spawn(nodes.server.context, sizer, 0));
  for (const std::size_t size : {kib, 100 * kib, 3 * mib})
    ok(nodes.client.ask(other, pattern(size).freeze()).timeout(60s));
  ok(publish(nodes.client.context, "sizer", spawn(nodes.client.context, sizer, 0)));
  stuck.front()
      .self->request(ok(lookup(nodes.to_client, "sizer")), 60s, 300 << 10)
      .receive([](const Bytes&) {}, [](const caf::error&) { FAIL("no answer"); });
  for (const Observer& each : stuck) receive_numbered(each, 200);
}

TEST_CASE("a down message does not wait for an actor that someone else has flooded") {
  const Linked nodes(Options{{"receive_budget", "1M"}});
  const Observer stuck(nodes.server);
  const Observer monitor(nodes.server);
  const caf::actor target = nodes.remote(stuck.handle());
  {
    const Observer sender(nodes.client);
    sender.self->send(target, "hello");
    stuck.self->receive([&](const std::string&) {
      monitor.self->monitor(caf::actor_cast<caf::actor>(stuck.self->current_sender()));
    });
    send_numbered(target, 200, 16 * kib);
  }
  monitor.self->receive([](const caf::down_msg&) {},
                        caf::after(60s) >> [] { FAIL("no down message"); });
  receive_numbered(stuck, 200);
}

TEST_CASE("a mailbox gets one window however much the peer has sent") {
  const Linked nodes;
  const Observer late(nodes.server);
  const caf::actor actor = nodes.remote(late.handle());
  send_numbered(actor, 1000, 16 * kib);
  ok(nodes.to_server.flush());
  ok(lookup(nodes.to_server, std::to_string(actor.id())));
  CHECK(late.self->mailbox().size() <= 256);
  receive_numbered(late, 1000);
}

}  // namespace ferry::testing
