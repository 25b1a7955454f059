#include <ferry/actor.hpp>

#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("an endpoint gives its worker and its identity and its actor") {
  const Node node;
  const Loopback ends(node.worker);
  CHECK(ends.client.worker() == node.worker);
  CHECK(ends.client.id() == ends.client.clone().id());
  CHECK(ends.client.id() != ends.server.id());
  CHECK(actor_of(ends.client).id() != actor_of(ends.server).id());
}

TEST_CASE("a worker gives its identity and its actor") {
  const Node node;
  const Worker other = ok(node.context.spawn_worker());
  CHECK(node.worker.id() == node.worker.clone().id());
  CHECK(node.worker.id() != other.id());
  CHECK(actor_of(node.worker).id() != actor_of(other).id());
}

}  // namespace ferry::testing
