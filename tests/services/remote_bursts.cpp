// Many small messages in a row, which take shorter paths than the first of them.

#include <array>
#include <limits>

#include "tests/services/flow.hpp"

namespace ferry::testing {
namespace {

/// More than an actor's window holds.
constexpr std::int64_t burst_length = 20'000;

/// Counts the numbers that come in order and with the right company, and tells the count.
caf::behavior tally(caf::event_based_actor* /*self*/, std::int64_t first) {
  const auto next = std::make_shared<std::int64_t>(first);
  const auto count = [next](std::int64_t number, bool right) {
    if (right && number == *next) ++*next;
  };
  using Most = std::numeric_limits<std::uint64_t>;
  return {[=](std::int64_t& number) { count(std::exchange(number, 0), true); },
          [=](std::int64_t number, const std::string& text) { count(number, text == "text"); },
          [=](caf::put_atom, std::int64_t number, std::int8_t tiny, std::uint16_t small) {
            count(number, tiny == -2 && small == 0xfe01);
          },
          [=](std::int64_t number, std::int16_t small, std::uint32_t middle, std::uint64_t large) {
            count(number, small == -300 && middle == 0xfe010203 && large == Most::max() - 1);
          },
          [=](caf::get_atom) { return *next; }};
}

void send_burst(caf::event_based_actor* self, const caf::actor& to) {
  for (std::int64_t number = 0; number < burst_length; ++number) {
    switch (number / 3 % 4) {
      case 0: self->send(to, number); break;
      case 1: self->send(to, number, std::string("text")); break;
      case 2:
        self->send(to, caf::put_atom_v, number, std::int8_t{-2}, std::uint16_t{0xfe01});
        break;
      default:
        self->send(to, number, std::int16_t{-300}, std::uint32_t{0xfe010203},
                   std::numeric_limits<std::uint64_t>::max() - 1);
    }
  }
}

/// Sends a burst to the actor that it is given, and answers with that actor's count.
caf::behavior burster(caf::event_based_actor* self, int /*unused*/) {
  return {[self](const caf::actor& to) {
    send_burst(self, to);
    return self->delegate(to, caf::get_atom_v);
  }};
}

}  // namespace

TEST_CASE("a burst of small messages keeps its values and its order between any two threads") {
  const Linked nodes(each_link());
  const auto spawn_on = [](const ActorNode& node, bool pinned, auto function) -> caf::actor {
    return pinned ? ok(spawn(node.worker, function, 0)) : spawn(node.context, function, 0);
  };
  for (const bool from_pinned : {false, true}) {
    for (const bool to_pinned : {false, true}) {
      const caf::actor sender = spawn_on(nodes.client, from_pinned, burster);
      const caf::actor receiver = nodes.remote(spawn_on(nodes.server, to_pinned, tally));
      CHECK(ok(nodes.client.ask<std::int64_t>(sender, receiver)) == burst_length);
    }
  }
}

TEST_CASE("a close delivers the burst that another thread has just sent") {
  const Linked nodes(each_link());
  const Observer sender(nodes.client);
  const Observer receiver(nodes.server);
  const caf::actor remote = nodes.remote(receiver.handle());
  for (std::int64_t number = 0; number < burst_length; ++number) sender.self->send(remote, number);
  ok(nodes.to_server.clone().close());
  for (std::int64_t next = 0; next < burst_length; ++next)
    receiver.self->receive([next](std::int64_t number) { REQUIRE(number == next); });
}

TEST_CASE("a scheduled actor answers a worker that waits for it in the middle of a burst") {
  const Linked nodes;
  const caf::actor receiver = spawn(nodes.server.context, tally, 0);
  const caf::actor remote = nodes.remote(receiver);
  const Observer observer(nodes.server);
  nodes.server.worker.on_am(1, [&](ActiveMessage message) {
    observer.self->request(receiver, caf::infinite, caf::get_atom_v)
        .receive([](std::int64_t) {}, [](const caf::error&) { FAIL_CHECK("no count"); });
    return std::move(message.data);
  });
  for (std::int64_t number = 0; number < 1000; ++number) {
    caf::anon_send(remote, number);
    if (number % 10 != 9) continue;
    auto flushing = nodes.to_server.flush();
    ok(nodes.to_server.call(1, Bytes()));
    ok(flushing.wait());
  }
  CHECK(ok(nodes.client.ask<std::int64_t>(remote, caf::get_atom_v)) == 1000);
}

TEST_CASE("interleaved bursts keep their senders and their receivers") {
  const Linked nodes;
  const std::array senders{Observer(nodes.client), Observer(nodes.client)};
  const std::array receivers{Observer(nodes.server), Observer(nodes.server)};
  const std::array remotes{nodes.remote(receivers[0].handle()),
                           nodes.remote(receivers[1].handle())};
  const auto sender_of = [&](unsigned number) -> auto& { return senders.at(number / 3 % 2).self; };
  for (unsigned number = 0; number < 1000; ++number)
    sender_of(number)->send(remotes.at(number / 5 % 2), number);
  for (unsigned next = 0; next < 1000; ++next) {
    const caf::scoped_actor& self = receivers.at(next / 5 % 2).self;
    self->receive([&](unsigned number) {
      REQUIRE(number == next);
      REQUIRE(self->current_sender()->id() == sender_of(number)->id());
    });
  }
}

TEST_CASE("a message that cannot be read in the middle of a burst fails alone") {
#if CAF_MAJOR_VERSION > 0
  skip("from CAF 1, all systems of a process know the same types");
#else
  const ActorNode client;
  const ActorNode server({{"log_level", "off"}}, false);
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  const Endpoint to_server = ok(client.worker.connect(listener.address()));
  const Observer sender(client);
  const Observer receiver(server);
  ok(publish(server.context, "receiver", receiver.handle()));
  const caf::actor remote = ok(lookup(to_server, "receiver"));
  for (int number = 0; number < 100; ++number) {
    if (number == 50) sender.self->send(remote, Stranger{});
    sender.self->send(remote, number);
  }
  for (int next = 0; next < 100; ++next)
    receiver.self->receive([next](int number) { REQUIRE(number == next); });
  sender.self->receive(
      [](const caf::error& error) { CHECK(from_caf_error(error).code() == Errc::wrong_type); });
#endif
}

}  // namespace ferry::testing
