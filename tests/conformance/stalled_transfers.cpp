#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// The process stops as if it were computing: its peer sends SIGCONT when it reads this line.
void announce_and_stop() {
  std::puts("stopping");
  std::fflush(stdout);
  std::raise(SIGSTOP);
}

void continue_until_done(Pair& pair, const auto& future) {
  while (!future.ready()) {
    pair.process().signal(SIGCONT);
    ok(pair.worker.sleep(5ms));
  }
}

}  // namespace

TEST_CASE("a cancelled send leaves the later messages in their order") {
  const Node node(each_link({{"cross_memory_attach", "off"}}), true);
  const Loopback link(node.worker);
  for (const std::size_t size : {std::size_t{8}, 100 * kib}) {
    std::vector<Future<Filled, RecvError>> receives;
    std::vector<const std::byte*> memory;
    for (int count = 0; count < 3; ++count) {
      Buffer buffer = ok(Buffer::allocate(mib));
      memory.push_back(buffer.bytes().data());
      receives.push_back(link.server.recv_into(7, std::move(buffer)));
    }
    auto large = link.client.send(7, pattern(mib));
    link.client.send(7, pattern(size, 0)).detach();
    link.client.send(7, pattern(size, 1)).detach();
    large.cancel();
    link.client.send(7, pattern(size, 2)).detach();
    fails(large.wait(), Errc::cancelled);
    for (std::uint64_t index = 0; index < 3; ++index) {
      const Filled filled = ok(receives[index].wait());
      CHECK(has_pattern(filled.buffer.bytes().first(filled.size), size, index));
      CHECK(filled.buffer.bytes().data() == memory[index]);
    }
  }
}

TEST_CASE("a receive times out while its sender computes, and loses no message") {
  const auto script = [](Side& side) {
    auto sent = side.peer().send(1, pattern(mib));
    side.tell();
    ok(side.worker.progress());
    announce_and_stop();
    ok(sent.wait());
    side.hear();
  };
  Pair pair(each_link({{"cross_memory_attach", "off"}, {"fetch_grace", "1min"}}), script,
            Pair::Remote::local);
  pair.hear();
  REQUIRE(pair.process().read_line() == "stopping");
  Buffer buffer = ok(Buffer::allocate(mib));
  const std::byte* memory = buffer.bytes().data();
  const RecvError error =
      fails(pair.worker.recv_into(1, std::move(buffer)).timeout(100ms), Errc::timed_out);
  // An adapter that was told where to write keeps that memory.
  if (!testing_verbs()) CHECK(error.buffer.bytes().data() == memory);
  fails(pair.peer().recv_frames(1).timeout(100ms), Errc::timed_out);
  const Loopback other(pair.worker);
  ok(other.client.send_copy(1, "from a peer that runs"));
  ok(other.client.flush());
  CHECK(text_of(ok(pair.worker.recv(1))) == "from a peer that runs");
  auto again = pair.peer().recv(1);
  continue_until_done(pair, again);
  CHECK(has_pattern(ok(again.wait()), mib));
  pair.tell();
  pair.finish();
}

TEST_CASE("a send times out while its receiver computes, and delivers nothing") {
  if (testing_verbs()) return skip("an adapter needs no help from the receiver's worker");
  const auto script = [](Side& side) {
    Probe probe = ok(side.peer().probe(1));
    auto matched = std::move(probe).recv();
    announce_and_stop();
    fails(matched.wait(), Errc::cancelled);
    CHECK(text_of(ok(side.peer().recv(1))) == "next");
  };
  Pair pair(each_link({{"fetch_grace", "1min"}}), script, Pair::Remote::local);
  auto sent = pair.peer().send(1, pattern(64 * mib));
  REQUIRE(pair.process().read_line() == "stopping");
  const auto error = fails(std::move(sent).timeout(100ms), Errc::timed_out);
  CHECK(has_pattern(error.buffer.bytes(), 64 * mib));
  pair.peer().send_copy(1, "next").detach();
  auto flushed = pair.peer().flush();
  continue_until_done(pair, flushed);
  pair.finish();
}

TEST_CASE("on shared memory payloads arrive while their sender's worker is not driven") {
  const Node sender({{"transports", "shm"}}, true);
  const Node receiver({{"transports", "shm"}});
  const Listener listener = ok(receiver.worker.listen("127.0.0.1:0"));
  const Endpoint out = ok(sender.worker.connect(listener.address()));
  const Endpoint in = ok(listener.accept());
  if (ok(in.describe()).mover != "cross-memory attach")
    return skip("the system forbids cross-memory attach");
  for (const std::size_t size : {65 * kib, mib + 1, 3 * mib}) {
    // Enough of them for the receiver to try both with the sender's help and without.
    for (std::uint64_t seed = 0; seed < 12; ++seed) {
      auto sent = out.send(1, pattern(size, seed));
      auto received = in.recv(1);
      // A wait would drive the sender, which is local to this thread.
      while (!received.ready()) std::this_thread::yield();
      CHECK(has_pattern(ok(received.wait()), size, seed));
      ok(sent.wait());
    }
  }
}

TEST_CASE("large messages arrive whole beside an exchange of small ones that never rests") {
  const Pair pair(each_link(), echo);
  for (const std::size_t size : {100 * kib, mib + 1, 5 * mib}) {
    auto sent = pair.peer().send(1, pattern(size));
    auto echoed = pair.peer().recv(1);
    for (std::uint64_t round = 0; !echoed.ready(); ++round) {
      ok(pair.peer().send_value(2, round));
      REQUIRE(ok(pair.peer().recv_value<std::uint64_t>(2)) == round);
    }
    CHECK(has_pattern(ok(echoed.wait()), size));
    ok(sent.wait());
  }
}

}  // namespace ferry::testing
