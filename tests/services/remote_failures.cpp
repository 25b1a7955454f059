#include <csignal>
#include <cstring>

#include "tests/support/nodes.hpp"

namespace ferry::testing {
namespace {

constexpr Tag actor_packets = Tag(0).in(Channel("ferry.actors"));

std::string packet_with(std::uint8_t kind, std::uint64_t word) {
  std::string fields(19, '\0');
  fields[0] = static_cast<char>(kind);
  std::memcpy(&fields[4], &word, sizeof word);
  return fields;
}

}  // namespace

TEST_CASE("monitors and links see a remote actor's own reason") {
  const Options options = each_link();
  const ActorNode node(options);
  const Remote remote(node, options);
  const Observer monitor(node);
  const Observer linked(node);
  const Observer unlinked(node);
  const Observer linked_from_there(node);
  const caf::actor actor = remote.actor();
  monitor.self->monitor(actor);
  linked.self->link_to(actor);
  unlinked.self->link_to(actor);
  unlinked.self->unlink_from(actor);
  ok(node.ask(actor, "link", linked_from_there.handle()));
  ok(node.ask(actor, "quit", "had enough"));
  check_mentions(monitor.next_down(), "had enough");
  for (const Observer* each : {&linked, &linked_from_there})
    check_mentions(each->next_exit(), "had enough");
  fails(node.ask(actor, 1), Errc::closed);
  fails(lookup(remote.endpoint, "servant"), Errc::not_found);
  for (const Observer* each : {&monitor, &linked, &unlinked, &linked_from_there})
    CHECK(each->hears_nothing());
}

TEST_CASE("a link ends a remote actor when the local one fails") {
  const ActorNode node;
  const Remote remote(node, {});
  const Observer observer(node);
  const caf::actor own = spawn(node.context, servant, 0);
  const caf::actor spared = remote.actor("pinned");
  observer.self->monitor(remote.actor());
  ok(node.ask(own, "link", remote.actor()));
  ok(node.ask(own, "link", spared));
  ok(node.ask(own, "unlink", spared));
  ok(node.ask(own, "quit", "local failure"));
  check_mentions(observer.next_down(), "local failure");
  CHECK(ok(node.ask<std::int32_t>(spared, 1)) == 1);
}

TEST_CASE("when a node dies every monitor and link and request hears of it once") {
  const Options options = each_link();
  const ActorNode node(options);
  Remote remote(node, options);
  const caf::actor actor = remote.actor();
  const Observer monitor(node);
  const Observer whole_node(node);
  const Observer linked(node);
  monitor.self->monitor(remote.actor("pinned"));
  whole_node.self->monitor(node_actor(actor));
  linked.self->link_to(actor);
  CHECK_FALSE(node_actor(monitor.handle()));
  auto held = node.ask(actor, "hold");
  auto watching = watch(remote.endpoint, "later");
  CHECK(ok(node.ask<std::int32_t>(actor, 1)) == 1);
  remote.process.signal(SIGKILL);
  check_mentions(fails(held.wait(), Errc::peer_lost), remote.address);
  fails(watching.wait(), Errc::peer_lost);
  CHECK(monitor.next_down().code() == Errc::peer_lost);
  CHECK(whole_node.next_down().code() == Errc::peer_lost);
  CHECK(linked.next_exit().code() == Errc::peer_lost);
  fails(node.ask(actor, 1), Errc::peer_lost);
  fails(lookup(remote.endpoint, "servant"), Errc::peer_lost);
  for (const Observer* each : {&monitor, &whole_node, &linked}) CHECK(each->hears_nothing());

  // The same program at the same address has the same actor ids.
  const Remote successor(node, options, remote.address);
  CHECK((successor.actor().id() == actor.id() && successor.actor() != actor));
  fails(node.ask(actor, 1), Errc::peer_lost);
}

TEST_CASE("a handle reaches a third node through the one that gave it") {
  const ActorNode node(Options{{"dial_nodes", "off"}});
  const Remote middle(node, {});
  Remote far(node, {});
  ok(middle.endpoint.call("fetch", Buffer::copy_of(far.address)));
  ok(far.endpoint.clone().close());
  const caf::actor relayed = middle.actor("far");
  CHECK(ok(node.ask<std::int32_t>(relayed, "pid")) == far.process.id());
  const Parcel back = ok(node.ask<Parcel>(relayed, Parcel{"", pattern(mib).freeze(), {}, {}}));
  CHECK(has_pattern(back.bytes.bytes(), mib));
  const Observer observer(node);
  ok(node.ask(relayed, "keep", ok(spawn(node.worker, servant, 0))));
  CHECK(ok(node.ask<std::int32_t>(relayed, "pass", 4)) == 4);

  observer.self->monitor(relayed);
  observer.self->monitor(node_actor(relayed));
  auto held = node.ask(relayed, "hold");
  ok(node.ask(relayed, 1));
  far.process.signal(SIGKILL);
  fails(held.wait(), Errc::peer_lost);
  CHECK(observer.next_down().code() == Errc::peer_lost);
  CHECK(observer.next_down().code() == Errc::peer_lost);
  CHECK(ok(node.ask<std::int32_t>(middle.actor(), 2)) == 2);
}

TEST_CASE("an answer goes back the way that its request came") {
  const ActorNode node;
  const Remote remote(node, {});
  Endpoint second = ok(node.worker.connect(remote.address));
  ok(node.ask(ok(lookup(second, "pinned")), 1));
  const caf::actor actor = remote.actor();
  CHECK(ok(node.ask<std::int32_t>(actor, 2)) == 2);
  ok(std::move(second).close());
  CHECK(ok(node.ask<std::int32_t>(actor, 3)) == 3);
}

TEST_CASE("a message that cannot travel fails alone and says why") {
  const Options options = each_link({{"max_actor_message", "1M"}, {"log_level", "error"}});
  const ActorNode node(options);
  const Remote remote(node, options);
  const caf::actor actor = remote.actor();
  check_mentions(fails(node.ask(actor, Stranger{1}), Errc::wrong_type), "not added");
  check_mentions(fails(node.ask(actor, Tag(1)), Errc::wrong_type), "cannot leave this process");
  check_mentions(fails(node.ask(actor, std::string(2 * mib, 'x')), Errc::truncated),
                 "max_actor_message of 1 MiB");
  const BufferCell cell(pattern(2 * mib));
  fails(node.ask(actor, cell), Errc::truncated);
  CHECK(cell.take().value_or(Buffer()).size() == 2 * mib);

  const Observer observer(node);
  observer.self->send(actor, Stranger{2});
  observer.self->receive(
      [](const caf::error& error) { CHECK(from_caf_error(error).code() == Errc::wrong_type); });
  CHECK(ok(node.ask<std::int32_t>(actor, 1)) == 1);
}

TEST_CASE("a peer on another version of CAF is a clear error and keeps its connection") {
  const ActorNode node;
  const Worker impostor = ok(node.context.spawn_worker());
  impostor.on_am(actor_packets, [](const ActiveMessage& hello) {
    hello.sender.am_send_copy(actor_packets, packet_with(1, std::uint64_t{9} << 32 | 4)).detach();
  });
  const Endpoint peer = ok(node.worker.connect(ok(impostor.address())));
  for (int attempt = 0; attempt < 2; ++attempt)
    check_mentions(fails(lookup(peer, "any"), Errc::unsupported), "has CAF 9.4");
  ok(peer.flush());
}

TEST_CASE("packets that are cut short or too large end their connection and take no memory") {
  const ActorNode node({{"max_actor_message", "1M"}, {"log_level", "error"}});
  const ActorNode client(Options{{"log_level", "error"}});
  ok(publish(node.context, "servant", spawn(node.context, servant, 0)));
  for (const std::string& packet :
       {std::string(), packet_with(2, 0).substr(0, 17), packet_with(99, 0), packet_with(1, 0),
        std::string(2 * mib, '\2')}) {
    const Endpoint peer = ok(client.worker.connect(ok(node.worker.address())));
    const caf::actor actor = ok(lookup(peer, "servant"));
    peer.am_send_copy(actor_packets, packet).detach();
    fails(peer.recv("never"), Errc::peer_lost);
    fails(client.ask(actor, 1), Errc::peer_lost);
  }
}

TEST_CASE("a message that is cut short anywhere is refused") {
  const ActorNode node;
  const ActorNode client;
  const Worker tap = ok(node.context.spawn_worker());
  const Endpoint onward = ok(tap.connect(ok(node.worker.address())));
  ok(publish(node.context, "servant", spawn(node.context, servant, 0)));
  // Passes packets on both ways, and cuts those that carry a request.
  const auto cut = std::make_shared<std::atomic<std::size_t>>(0);
  tap.on_am(actor_packets, [cut, onward = onward.clone(),
                            back = std::optional<Endpoint>()](ActiveMessage packet) mutable {
    if (packet.sender != onward) back = packet.sender.clone();
    const bool is_request = packet.sender != onward && packet.data.text()[0] == 2;
    const auto bytes =
        packet.data.bytes().first(packet.data.size() - (is_request ? cut->load() : 0));
    if (back) (packet.sender == onward ? *back : onward).am_send_copy(packet.id, bytes).detach();
  });
  const caf::actor actor = ok(lookup(ok(client.worker.connect(ok(tap.address()))), "servant"));
  ok(client.ask(actor, 1));
  for (*cut = 1; *cut < 20; ++*cut)
    fails(client.ask(actor, "keep", std::string(10, 's')), Errc::wrong_type);
  *cut = 0;
  ok(client.ask(actor, 1));
}

}  // namespace ferry::testing
