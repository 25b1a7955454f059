#include <csignal>
#include <iostream>

#include "tests/conformance/region_owner.hpp"
#include "tests/verbs/fabric.hpp"

namespace ferry::testing {
namespace {

void check_mixed_traffic(const char* effect, Options more = {}) {
  more.emplace_back("progress", "blocking");
  const Options options = each_link(more);
  const Pair pair(options, echo);
  const Owner owner(options, false);
  const RemoteRegion remote = owner.open();
  const Fault fault = Fault::netem(effect);
  check_echoes(pair.peer(), 8, 300);
  check_echoes(pair.peer(), 9 * kib, 20);
  // Soft-RoCE counts retries for a whole request, so a long one would run out of them.
  check_echoes(pair.peer(), 40 * kib, 4);
  for (std::uint64_t round = 0; round < 40; ++round) {
    check_echoes(pair.peer(), round);
    CHECK(ok(remote.atomic<std::uint64_t>(counter, AtomicOp::add, 1)) == round);
  }
  // Memory that is written over as soon as it is back shows an early return.
  std::vector<char> memory(40 * kib, 'a');
  ok(remote.put(0, unsafe::borrow(memory.data(), memory.size(),
                                  [&memory] { std::ranges::fill(memory, 'b'); })));
  CHECK((text_of(ok(remote.get(0, memory.size()))) == std::string(memory.size(), 'a')));
}

}  // namespace

TEST_CASE("a sleeping worker misses nothing on a fabric with delay") {
  if (in_guest()) check_mixed_traffic("delay 5ms");
}

TEST_CASE("nothing is lost on a fabric that drops one packet in twenty") {
  if (in_guest())
    check_mixed_traffic("loss 5%", {{"verbs_retry_timeout", "250ms"}, without_windows});
}

TEST_CASE("a queue pair's error ends its endpoint alone and gives the buffers back") {
  if (!in_guest()) return;
  const Pair pair(each_link({{"verbs_retry_timeout", "100ms"}}), echo);
  // Traffic within one device does not cross the fabric.
  const Loopback within(pair.worker);
  {
    const Fault cut = Fault::netem("loss 100%");
    auto receiving = pair.peer().recv_into(1, pattern(mib, 1));
    const auto unsent = fails(pair.peer().send(1, pattern(mib)), Errc::peer_lost);
    check_mentions(unsent, "retry counter exceeded");
    CHECK(has_pattern(unsent.buffer.bytes(), mib));
    CHECK(fails(receiving.wait(), Errc::peer_lost).buffer.size() == mib);
  }
  ok(within.client.send(1, pattern(mib)));
  CHECK(has_pattern(ok(within.server.recv(1)), mib));
}

TEST_CASE("a flap that is shorter than the heartbeat timeout ends nothing") {
  if (!in_guest()) return;
  const Pair pair(each_link({{"heartbeat_timeout", "8s"}, without_windows}), echo);
  {
    const Fault cut = Fault::netem("loss 100%");
    pair.peer().send(1, pattern(100 * kib)).detach();
    fails(pair.peer().recv(1).timeout(3s), Errc::timed_out);
  }
  CHECK(has_pattern(ok(pair.peer().recv(1)), 100 * kib));
  // The peer's device would lose its address with its own interface, so both ends are on this one.
  const Loopback within(pair.worker);
  static_cast<void>(Fault::link_down());
  ok(within.client.send(1, pattern(100 * kib)));
  CHECK(has_pattern(ok(within.server.recv(1)), 100 * kib));
}

TEST_CASE("a port that stays down ends its endpoints and works when it is back") {
  if (!in_guest()) return;
  Pair pair(each_link({{"log_level", "error"}, {"heartbeat_timeout", "2s"}}), echo);
  const Loopback within(pair.worker);
  {
    const Fault down = Fault::link_down();
    fails(pair.peer().recv(1), Errc::peer_lost);
    const Error lost = fails(within.client.recv(1), Errc::peer_lost);
    const Error other = fails(within.server.recv(1), Errc::peer_lost);
    check_mentions(lost.message() + other.message(), "port 1 of rxe0 has been down for 2 s");
  }
  pair.add(echo);
  CHECK(pair.endpoints[1].transport() == "verbs");
  check_echoes(pair.endpoints[1], mib);
}

TEST_CASE("a peer that is killed in a transfer fails it and leaves nothing on the device") {
  if (!in_guest()) return;
  Pair pair(each_link({{"heartbeat_timeout", "1h"}}), echo);
  check_echoes(pair.peer(), 8);
  const Fault slow = Fault::netem("rate 4mbit");
  auto sending = pair.peer().send(1, pattern(8 * mib));
  while (work_of(pair.peer()).bytes_direct == 0) ok(pair.worker.sleep(1ms));
  pair.process().signal(SIGKILL);
  {
    const auto unsent = fails(sending.wait(), Errc::peer_lost);
    CHECK(has_pattern(unsent.buffer.bytes(), 8 * mib));
  }
  fails(pair.take_peer().close(), Errc::peer_lost);
  pair.process().kill();
  CHECK(output_of("rdma resource show qp | grep 'type RC' || true").empty());
  // The device stays open, with the page that peers' probes write to.
  CHECK(output_of("rdma resource show mr | grep -v 'mrlen 4096 ' || true").empty());
}

TEST_CASE("a sender that was given up as frozen cannot write the buffer that came back") {
  if (!in_guest()) return;
  const Pair pair(each_link({{"heartbeat_timeout", "2s"}}), [](Side& side) {
    side.hear();
    auto sending = side.peer().send(1, pattern(8 * mib));
    while (work_of(side.peer()).bytes_direct == 0) ok(side.worker.sleep(1ms));
    std::cout << "writing\n" << std::flush;
    fails(sending.wait(), Errc::peer_lost);
  });
  const Fault slow = Fault::netem("rate 2mbit");
  auto receiving = pair.peer().recv_into(1, ok(Buffer::allocate(8 * mib)));
  pair.tell();
  REQUIRE(pair.process().read_line() == "writing");
  pair.process().signal(SIGSTOP);
  RecvError lost = fails(receiving.wait(), Errc::peer_lost);
  std::ranges::fill(lost.buffer.bytes(), std::byte{7});
  pair.process().signal(SIGCONT);
  CHECK(pair.process().wait() == 0);
  CHECK(std::ranges::count(lost.buffer.bytes(), std::byte{7}) == 8 * mib);
}

}  // namespace ferry::testing
