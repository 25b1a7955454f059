#include "tests/support/nodes.hpp"

namespace ferry::testing {

TEST_CASE("a worker stops the application's actors and then its own children in reverse order") {
  using Names = std::vector<std::string>;
  Names exits;
  const ActorNode node;
  const auto watch = [&exits](const caf::actor& actor, const std::string& name) {
    actor->attach_functor([&exits, name] { exits.push_back(name); });
  };
  Names transports;
  for (const Child& child : ok(children_of(node.worker, actor_of(node.worker))))
    watch(child.actor, transports.emplace_back(child.name));
  REQUIRE(transports.size() >= 2);

  // The application's start first, so plain reverse order would stop them after the others.
  const caf::actor supervisor = ok(spawn_supervisor(node.worker, {}));
  const caf::actor pinned = ok(spawn(node.worker, servant, 0));
  const Listener first = ok(node.worker.listen("127.0.0.1:0"));
  const Loopback ends(node.worker);
  watch(supervisor, "supervisor");
  watch(pinned, "pinned actor");
  watch(actor_of(first), "first listener");
  watch(actor_of(ends.listener), "second listener");
  watch(actor_of(ends.client), "endpoint");
  watch(actor_of(ends.server), "endpoint");
  ok(node.worker.clone().close());

  // Listeners and endpoints are asked together. An endpoint ends last, as it waits for its peer.
  Names expected{"supervisor",     "pinned actor", "second listener",
                 "first listener", "endpoint",     "endpoint"};
  expected.insert(expected.end(), transports.rbegin(), transports.rend());
  const auto joined = [](const Names& names) {
    std::string text;
    for (const std::string& name : names) text += name + "; ";
    return text;
  };
  CHECK(joined(exits) == joined(expected));
}

}  // namespace ferry::testing
