#include <doctest/doctest.h>

#include <atomic>
#include <ferry/actor.hpp>
#include <ferry/testing.hpp>
#include <latch>
#include <thread>

#include "tests/support/own_loopback.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Config link_for_cluster() { return config_with(each_link()); }

void check_passes(const Endpoint& from, const Endpoint& to) {
  ok(from.send(1, pattern(mib)));
  CHECK(has_pattern(ok(to.recv(1)), mib));
}

}  // namespace

TEST_CASE("a killed node is lost at once and can be restarted") {
  Cluster cluster = ok(Cluster::create(3, link_for_cluster().set("heartbeat_timeout", "1h")));
  const auto [to_victim, at_victim] = ok(cluster.connect(0, 1));
  const auto [to_other, at_other] = ok(cluster.connect(0, 2));
  const Listener listener = ok(cluster.worker(1).listen(own_loopback()));
  SUBCASE("running") {}
  SUBCASE("frozen") { cluster.freeze(1); }
  cluster.kill(1);
  CHECK(to_victim.recv(1).wait() == Errc::peer_lost);
  CHECK(cluster.worker(0).connect(listener.address()).wait() == Errc::refused);
  check_passes(to_other, at_other);
  ok(cluster.restart(1));
  const auto [again, at_new] = ok(cluster.connect(0, 1));
  check_passes(again, at_new);
}

TEST_CASE("a killed node refuses dials by the time that a peer has lost it") {
  Cluster cluster = ok(Cluster::create(2));
  const auto [to_victim, at_victim] = ok(cluster.connect(0, 1));
  const Listener listener = ok(cluster.worker(1).listen(own_loopback()));
  // A worker waits for its pinned actors before it stops its listeners.
  const auto ignore_exits = [](caf::event_based_actor* self, bool answer) -> caf::behavior {
    self->set_exit_handler([](caf::exit_msg& /*exit*/) {});
    return {[answer](caf::get_atom) { return answer; }};
  };
  const caf::actor slow = ok(spawn(cluster.worker(1), ignore_exits, true));
  ok(request(cluster.worker(1), slow, caf::get_atom_v));
  const std::jthread killer([&cluster] { cluster.kill(1); });
  CHECK(to_victim.recv(1).wait() == Errc::peer_lost);
  CHECK(cluster.worker(0).connect(listener.address()).wait() == Errc::refused);
  caf::anon_send_exit(slow, caf::exit_reason::kill);
}

TEST_CASE("a frozen node goes on when it is thawed in time and is lost otherwise") {
  Cluster cluster = ok(Cluster::create(2, link_for_cluster()));
  const auto [client, server] = ok(cluster.connect(0, 1));
  cluster.freeze(1);
  CHECK(client.flush().timeout(50ms).wait() == Errc::timed_out);
  CHECK(cluster.connect(1, 0) == Errc::refused);
  cluster.thaw(1);
  check_passes(client, server);
  cluster.freeze(1);
  check_mentions(fails(client.recv(1), Errc::peer_lost), "no heartbeat");
}

TEST_CASE("a partition holds up two nodes and no others") {
  Cluster cluster = ok(Cluster::create(3, link_for_cluster()));
  const auto [client, server] = ok(cluster.connect(0, 1));
  const auto [to_other, at_other] = ok(cluster.connect(0, 2));
  const Listener listener = ok(cluster.worker(1).listen("127.0.0.1:0"));
  cluster.partition(0, 1);
  auto sending = client.send_copy(2, "held up");
  auto dialling = cluster.worker(0).connect(listener.address());
  CHECK(server.recv(2).timeout(50ms).wait() == Errc::timed_out);
  CHECK_FALSE(dialling.ready());
  cluster.heal(1, 0);
  CHECK(text_of(ok(server.recv(2))) == "held up");
  ok(std::move(dialling));
  ok(client.flush());

  cluster.partition(0, 1);
  CHECK(client.recv(1).wait() == Errc::peer_lost);
  CHECK(server.recv(1).wait() == Errc::peer_lost);
  check_passes(to_other, at_other);
}

TEST_CASE("a cut holds up one direction") {
  Cluster cluster = ok(Cluster::create(2, link_for_cluster().set("heartbeat_timeout", "1h")));
  const auto [client, server] = ok(cluster.connect(0, 1));
  const Listener listener = ok(cluster.worker(0).listen("127.0.0.1:0"));
  cluster.cut(0, 1);
  auto sending = client.send_copy(2, "held up");
  auto dialling = cluster.worker(1).connect(listener.address());
  ok(server.send_copy(2, "passes"));
  CHECK(text_of(ok(client.recv(2))) == "passes");
  CHECK(server.recv(2).timeout(50ms).wait() == Errc::timed_out);
  CHECK_FALSE(dialling.ready());
  cluster.heal(1, 0);
  CHECK(text_of(ok(server.recv(2))) == "held up");
  ok(std::move(dialling));
}

TEST_CASE("a cut and a delay wait for a busy sender, so that none of its answers escapes them") {
  std::latch busy(1);
  std::atomic<bool> has_resumed = false;
  Cluster cluster = ok(Cluster::create(2));
  const auto stall = [&](const Result<void>&) {
    busy.count_down();
    std::this_thread::sleep_for(100ms);
    has_resumed = true;
  };
  cluster.worker(0).sleep(1ms).then(stall).detach();
  busy.wait();
  SUBCASE("a cut") { cluster.cut(0, 1); }
  SUBCASE("a delay") { ok(cluster.delay(0, 1, 1ms)); }
  CHECK(has_resumed);

  cluster.freeze(0);
  cluster.cut(0, 1);
  ok(cluster.delay(0, 1, 2ms));
}

TEST_CASE("the side that a cut leaves without heartbeats loses its peer") {
  Cluster cluster = ok(Cluster::create(2));
  const auto [client, server] = ok(cluster.connect(0, 1));
  cluster.cut(0, 1);
  check_mentions(fails(server.recv(1), Errc::peer_lost), "no heartbeat");
}

TEST_CASE("a delay slows one direction of old and new connections") {
  Config config = Config().set("heartbeat_timeout", "1h");
  SUBCASE("in the clear") {}
  SUBCASE("encrypted") { config.set("secret", "a secret of the test kit").set("encrypt", "true"); }
  Cluster cluster = ok(Cluster::create(2, config));
  const auto [client, server] = ok(cluster.connect(0, 1));
  ok(cluster.delay(0, 1, 30ms));
  const auto [accepted, dialled] = ok(cluster.connect(1, 0));
  const auto start = std::chrono::steady_clock::now();
  ok(dialled.send_copy(2, "late"));
  ok(accepted.recv(2));
  CHECK(std::chrono::steady_clock::now() - start >= 30ms);
  check_passes(client, server);

  ok(cluster.delay(0, 1, 1h));
  ok(client.send_copy(2, "on its way"));
  ok(server.send_copy(2, "passes"));
  CHECK(text_of(ok(client.recv(2))) == "passes");
  CHECK(server.recv(2).timeout(50ms).wait() == Errc::timed_out);
  ok(cluster.delay(0, 1, 0s));
  CHECK(text_of(ok(server.recv(2))) == "on its way");
  cluster.kill(0);
  CHECK(server.recv(2).wait() == Errc::peer_lost);
}

TEST_CASE("each side of a dropped connection notices alone while other connections work") {
  Cluster cluster = ok(Cluster::create(2));
  const auto [client, server] = ok(cluster.connect(0, 1));
  const auto [other, at_other] = ok(cluster.connect(0, 1));
  const auto ends = ok(cluster.connections(0, 1));
  REQUIRE(ends.size() == 2);
  CHECK((ends[0] == client && ends[1] == other));
  CHECK(ok(cluster.connections(0, 0)).empty());
  ok(cluster.drop(ends.front()));
  ok(client.send_copy(2, "lost"));
  ok(server.send_copy(2, "lost"));
  SUBCASE("both by their timeouts") {
    check_mentions(fails(client.recv(2), Errc::peer_lost), "no heartbeat");
    check_mentions(fails(server.recv(2), Errc::peer_lost), "no heartbeat");
  }
  SUBCASE("the given end aborts") {
    client.clone().abort();
    check_mentions(fails(server.recv(2), Errc::peer_lost), "no heartbeat");
  }
  SUBCASE("the other end aborts") {
    server.clone().abort();
    check_mentions(fails(client.recv(2), Errc::peer_lost), "no heartbeat");
  }
  check_passes(other, at_other);
  const auto [again, at_again] = ok(cluster.connect(0, 1));
  check_passes(again, at_again);
}

TEST_CASE("faults that cannot be injected say why") {
  Cluster cluster = ok(Cluster::create(2, Config().set("transports", "shm")));
  const auto [client, server] = ok(cluster.connect(0, 1));
  check_mentions(fails(cluster.delay(0, 1, 1s), Errc::unsupported), "shm");
  check_mentions(fails(cluster.drop(client), Errc::unsupported), "shm");
  CHECK(ok(Cluster::create(1)).drop(client) == Errc::invalid_argument);
  cluster.freeze(0);
  CHECK(cluster.drop(client) == Errc::refused);
  CHECK(cluster.connections(0, 1) == Errc::refused);
}

TEST_CASE("results and errors print readably in assertions") {
  CHECK(doctest::toString(Result<int>(7)) == "ok: 7");
  CHECK(doctest::toString(Result<void>()) == "ok");
  CHECK(doctest::toString(Buffer::allocate(1)) == "ok");
  CHECK(doctest::toString(Result<int>(Error(Errc::refused, "no"))) == "refused: no");
  CHECK(DOCTEST_STRINGIFY(Errc::peer_lost) == "peer_lost");
}

}  // namespace ferry::testing
