#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// Sends until a flush no longer comes back, and returns how many sends that took.
std::uint64_t flood(const Endpoint& peer, std::size_t size) {
  const std::uint64_t batch = size < mib ? 64 : 1;
  std::uint64_t sent = 0;
  while (true) {
    for (std::uint64_t count = 0; count < batch; ++count)
      peer.send(1, pattern(size, sent++)).detach();
    if (sent * (size + 512) > 10 * mib && !peer.flush().timeout(300ms).wait()) return sent;
  }
}

}  // namespace

TEST_CASE("a receiver that claims nothing stays within its budget and loses nothing") {
  const Options options = each_link({{"receive_budget", "16M"}});
  for (const std::size_t size : {std::size_t{0}, kib, mib}) {
    CAPTURE(size);
    Pair pair(options, [](Side& side) {
      const std::uint64_t sent =
          flood(side.peer(), ok(ok(side.peer().recv("size")).data.as<std::size_t>()));
      ok(side.peer().send_value("count", sent));
      ok(side.peer().flush());
    });
    const std::size_t before = heap_in_use();
    ok(pair.peer().send_value("size", size));
    const auto count = ok(ok(pair.peer().recv("count")).data.as<std::uint64_t>());
    CHECK(heap_in_use() <= before + 16 * mib + 16 * mib / 10);
    for (std::uint64_t index = 0; index < count; ++index)
      REQUIRE(has_pattern(ok(pair.peer().recv(1)), size, index));
    pair.finish();
  }
}

TEST_CASE("one peer that fills the worker's budget leaves the others their share") {
  Pair pair(each_link({{"worker_receive_budget", "2M"}}), [](Side& side) {
    std::vector<Future<void, SendError<Buffer>>> sends;
    sends.reserve(40);
    for (std::uint64_t index = 0; index < 40; ++index)
      sends.push_back(side.peer().send(1, pattern(100 * kib, index)));
    fails(side.peer().flush().timeout(100ms), Errc::timed_out);
    CHECK_FALSE(sends.back().ready());
    side.tell();
    ok(side.peer().flush());
  });
  pair.hear();
  pair.add([](Side& side) {
    for (int count = 0; count < 50; ++count) ok(side.peer().send(1, pattern(kib)));
    ok(side.take_peer().close());
  });
  CHECK(pair.processes[1]->wait() == 0);
  for (std::uint64_t index = 0; index < 40; ++index)
    CHECK(has_pattern(ok(pair.peer().recv(1)), 100 * kib, index));
  pair.finish();
}

TEST_CASE("a full send queue returns the buffer and writable waits for room") {
  Pair pair(each_link({{"send_queue_length", "4"}, {"send_queue_bytes", "1M"}}), [](Side& side) {
    for (std::uint64_t seed = 0; seed < 5; ++seed)
      CHECK(has_pattern(ok(side.peer().recv(1)), 2 * mib, seed));
  });
  const Endpoint& peer = pair.peer();
  ok(peer.writable());
  pair.process().signal(SIGSTOP);
  const Buffer big = pattern(2 * mib, 0);
  auto copied = peer.send_copy(1, big.bytes());
  check_mentions(fails(peer.send_copy(1, big.bytes()), Errc::queue_full), "send_queue_bytes");
  for (std::uint64_t seed = 1; seed < 4; ++seed) peer.send(1, pattern(2 * mib, seed)).detach();
  auto refused = fails(peer.send(1, pattern(2 * mib, 4)), Errc::queue_full);
  check_mentions(refused, "send_queue_length");
  fails(peer.writable().timeout(5ms), Errc::timed_out);

  auto room = peer.writable();
  pair.process().signal(SIGCONT);
  ok(room.wait());
  ok(peer.send(1, std::move(refused.buffer)));
  ok(copied.wait());
  pair.finish();
}

TEST_CASE("a flush waits for the peer even when its sends are done") {
  Pair pair(each_link(), idle);
  pair.process().signal(SIGSTOP);
  ok(pair.peer().send_copy(1, "in the link"));
  auto flushed = pair.peer().flush();
  fails(pair.peer().flush().timeout(20ms), Errc::timed_out);
  CHECK_FALSE(flushed.ready());
  pair.process().signal(SIGCONT);
  ok(flushed.wait());
}

TEST_CASE("several threads share one endpoint and each keeps its order") {
  Pair pair(each_link(), echo);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::uint64_t tag = 0; tag < 4; ++tag) {
    threads.emplace_back([peer = pair.peer().clone(), tag] {
      const auto size_of = [](std::uint64_t index) { return index % 50 == 0 ? 70 * kib : 16; };
      for (std::uint64_t index = 0; index < 1000; ++index)
        peer.send(tag, pattern(size_of(index), index)).detach();
      for (std::uint64_t index = 0; index < 1000; ++index)
        CHECK(has_pattern(ok(peer.recv(tag)), size_of(index), index));
    });
  }
}

}  // namespace ferry::testing
