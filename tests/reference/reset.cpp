#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("a checked shutdown succeeds once all is closed and a new context works") {
  const Options options = each_link();
  for (int round = 0; round < 2; ++round) {
    Node node(options);
    Loopback ends(node.worker);
    ok(ends.client.send_value(1, round));
    CHECK(ok(ends.server.recv_value<int>(1)) == round);
    ok(std::move(ends.client).close());
    ok(std::move(ends.server).close());
    ok(std::move(ends.listener).close());
    ok(node.context.checked_shutdown());
    fails(node.worker.listen("127.0.0.1:0"), Errc::closed);
  }
}

TEST_CASE("a checked shutdown is refused while a listener is open") {
  Node node;
  {
    const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
    check_mentions(fails(node.context.checked_shutdown(), Errc::refused),
                   "the listener on " + listener.address());
    CHECK(listener.is_open());
    ok(node.worker.connect(listener.address()));
    ok(listener.accept());
  }
  ok(node.context.checked_shutdown());
}

TEST_CASE("a checked shutdown is refused while an endpoint is open") {
  Pair pair(each_link(), echo);
  ok(std::move(pair.listener).close());
  check_mentions(fails(pair.context.checked_shutdown(), Errc::refused),
                 "the endpoint to " + pair.peer().peer_address());
  ok(pair.peer().send_copy(1, "still works"));
  CHECK(text_of(ok(pair.peer().recv(1))) == "still works");
  pair.take_peer();
  ok(pair.context.checked_shutdown());
  pair.finish();
}

}  // namespace ferry::testing
