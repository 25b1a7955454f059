#include <csignal>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

PoolUse pool_of(const Worker& worker) { return ok(worker.describe()).pool; }

std::uint64_t taken_over_by(const Endpoint& peer) {
  return ok(peer.describe()).counters.buffers_taken_over;
}

void hold_one_until_told(Side& side) {
  {
    const Message held = ok(side.peer().recv(1));
    side.tell();
    side.hear();
    CHECK(has_pattern(held, mib));
  }
  side.tell();
  idle(side);
}

}  // namespace

TEST_CASE("a pool buffer arrives on every link and by every kind of receive") {
  const Pair pair(each_link(), echo);
  for (const std::size_t size : {std::size_t{0}, 64 * kib, 64 * kib + 1, 3 * mib}) {
    ok(pair.peer().send_sync(1, pooled_pattern(pair.worker, size)));
    CHECK(has_pattern(ok(pair.peer().recv(1)), size));
  }
  const Loopback ends(pair.worker);
  auto filling = ends.server.recv_into(1, pattern(6 * mib, 1));
  ok(ends.client.send(1, pooled_pattern(pair.worker, 5 * mib)));
  const Filled filled = ok(std::move(filling));
  CHECK(has_pattern(filled.buffer.bytes().first(filled.size), 5 * mib));
  ok(ends.client.send(2, pooled_pattern(pair.worker, mib)));
  CHECK(has_pattern(ok(ends.server.recv(2)), mib));
  ok(ends.client.am_send(3, pooled_pattern(pair.worker, mib), "header"));
  const ActiveMessage active = ok(ends.server.am_recv(3));
  CHECK(has_pattern(active.data.bytes(), mib));
}

TEST_CASE("a pool buffer changes owner with no copy and is reused once it is dropped") {
  const Node node;
  const Loopback ends(node.worker);
  Buffer sent = pooled_pattern(node.worker, mib);
  auto* const place = static_cast<std::byte*>(sent.data());
  ok(ends.client.send(1, std::move(sent)));
  Message received = ok(ends.server.recv(1));
  received.data.bytes()[5] = std::byte{77};
  CHECK(place[5] == std::byte{77});
  CHECK(taken_over_by(ends.server) == 1);
  const Buffer other = ok(node.worker.allocate_buffer(mib));
  CHECK(other.data() != place);
  received.data = {};
  const Buffer again = ok(node.worker.allocate_buffer(mib));
  CHECK(again.data() == place);
}

TEST_CASE("pool memory that has another owner is copied") {
  const Node node;
  const Loopback ends(node.worker);
  const Bytes shared = pooled_pattern(node.worker, mib).freeze();
  ok(ends.client.send(1, shared));
  Message received = ok(ends.server.recv(1));
  std::ranges::fill(received.data.bytes(), std::byte{0});
  CHECK(has_pattern(shared.bytes(), mib));
  CHECK(taken_over_by(ends.server) == 0);
}

TEST_CASE("a pool buffer comes back when its receiver drops it or dies") {
  Pair pair({}, hold_one_until_told);
  ok(pair.peer().send(1, pooled_pattern(pair.worker, mib)));
  pair.hear();
  CHECK(pool_of(pair.worker).handed_over == mib);
  SUBCASE("drops") {
    pair.tell();
    pair.hear();
  }
  SUBCASE("dies") { pair.process().kill(); }
  CHECK(pool_of(pair.worker).handed_over == 0);
  CHECK(pool_of(pair.worker).in_use == 0);
  pair.take_peer().abort();
}

TEST_CASE("a receiver that was given up keeps its pool buffer to itself") {
  Pair pair({{"heartbeat_timeout", "500ms"}, {"shared_pool_size", "2M"}}, hold_one_until_told);
  ok(pair.peer().send(1, pooled_pattern(pair.worker, mib)));
  pair.hear();
  pair.process().signal(SIGSTOP);
  const auto unsent =
      fails(pair.peer().send(1, pooled_pattern(pair.worker, mib, 2)), Errc::peer_lost);
  CHECK(has_pattern(unsent.buffer.bytes(), mib, 2));
  const Buffer from_the_heap = ok(pair.worker.allocate_buffer(mib));
  CHECK(pool_of(pair.worker).handed_over == mib);
  CHECK(pool_of(pair.worker).in_use == mib);
  pair.take_peer().abort();
}

TEST_CASE("a pool buffer stays valid when its sender dies") {
  Pair pair({}, [](Side& side) {
    ok(side.peer().send(1, pooled_pattern(side.worker, mib)));
    idle(side);
  });
  const Message held = ok(pair.peer().recv(1));
  pair.process().kill();
  CHECK(pair.await_ending().code() == Errc::peer_lost);
  CHECK(taken_over_by(pair.peer()) == 1);
  CHECK(has_pattern(held, mib));
}

TEST_CASE("a pool buffer that races its cancel has exactly one owner") {
  const Pair pair({}, echo);
  for (std::uint64_t round = 0; round < 1000; ++round) {
    auto sending = pair.peer()
                       .send(1, pooled_pattern(pair.worker, 80 * kib, round))
                       .timeout(1us * (round % 50));
    const auto sent = sending.wait();
    REQUIRE((sent ? has_pattern(ok(pair.peer().recv(1)), 80 * kib, round)
                  : has_pattern(sent.error().buffer.bytes(), 80 * kib, round)));
  }
  ok(pair.peer().flush());
}

TEST_CASE("a full pool gives heap memory and joins what comes back") {
  const Node node({{"shared_pool_size", "1M"}});
  std::vector<Buffer> buffers(9);
  for (Buffer& buffer : buffers) buffer = ok(node.worker.allocate_buffer(128 * kib));
  CHECK(pool_of(node.worker).in_use == mib);
  for (const std::size_t index : {1U, 3U, 7U, 0U, 2U, 5U, 6U, 4U}) buffers[index] = {};
  CHECK(pool_of(node.worker).in_use == 0);
  const Buffer whole = ok(node.worker.allocate_buffer(mib));
  CHECK(pool_of(node.worker).in_use == mib);
  fails(node.worker.allocate_buffer(~std::size_t{0} / 2), Errc::out_of_memory);
}

}  // namespace ferry::testing
