#include <csignal>
#include <deque>

#include "tests/conformance/region_owner.hpp"
#include "tests/verbs/fabric.hpp"

namespace ferry::testing {
namespace {

/// Whether the kernel has a registration of exactly this size.
bool is_registered(std::size_t size) {
  return output_of("rdma resource show mr").find(" mrlen " + std::to_string(size) + " ") !=
         std::string::npos;
}

}  // namespace

TEST_CASE("a small send is one work request and no registration") {
  if (!has_adapters()) return;
  const Pair pair(each_link(), echo);
  check_echoes(pair.peer(), 8);
  // Acks and pings go by the clock, so in a slow guest some rounds carry one of those too.
  int rounds_with_one = 0;
  for (int round = 0; round < 200; ++round) {
    const std::uint64_t before = work_of(pair.peer()).work_requests;
    check_echoes(pair.peer(), 8);
    rounds_with_one += work_of(pair.peer()).work_requests - before == 1 ? 1 : 0;
  }
  CHECK(rounds_with_one > 50);
  CHECK(work_of(pair.peer()).registrations == 0);
}

TEST_CASE("the small sends of one turn share work requests") {
  if (!has_adapters()) return;
  const Pair pair(each_link(), idle);
  ok(pair.peer().flush());
  const RdmaWork before = work_of(pair.peer());
  const auto burst = [&pair]() -> Task<Result<void>> {
    for (int count = 0; count < 200; ++count) pair.peer().send_value(1, count).detach();
    co_return co_await pair.peer().flush();
  };
  ok(pair.worker.block_on(burst));
  // With room for acks, pings and credit.
  CHECK(work_of(pair.peer()).work_requests - before.work_requests < 30);
}

TEST_CASE("a large payload is not copied and is split below the device's largest message") {
  if (!has_adapters()) return;
  constexpr std::size_t size = 9 * mib;
  Pair pair(each_link(), [](Side& side) {
    CHECK(has_pattern(ok(side.peer().recv(1)), size));
    CHECK(work_of(side.peer()).bytes_copied < kib);
    side.tell();
  });
  ok(pair.peer().send(1, pattern(size)));
  const RdmaWork work = work_of(pair.peer());
  CHECK(work.bytes_direct == size);
  CHECK(work.bytes_copied < kib);
  CHECK(work.work_requests >= size / (512 * kib));
  CHECK(ok(pair.peer().describe()).mover == "RDMA write");
  pair.hear();
  pair.finish();
}

TEST_CASE("a registration stays with its buffer and ends with it") {
  if (!has_adapters()) return;
  constexpr std::size_t size = 123'457;
  const Pair pair(each_link(), [](Side& side) {
    while (side.peer().recv(1).wait()) side.tell();
  });
  {
    const Bytes kept = pattern(size).freeze();
    for (int round = 0; round < 3; ++round) {
      ok(pair.peer().send(1, kept));
      pair.hear();
    }
    CHECK(work_of(pair.peer()).registrations == 1);
    CHECK(is_registered(size));
  }
  CHECK_FALSE(is_registered(size));
}

TEST_CASE("reused and pooled buffers and new keys register nothing in the steady state") {
  if (!has_adapters()) return;
  const Node node(each_link());
  const Loopback ends(node.worker);
  const Bytes kept = pattern(mib).freeze();
  const Region region = node.worker.expose(pattern(mib));
  const auto registrations = [&ends] {
    return work_of(ends.client).registrations + work_of(ends.server).registrations;
  };
  const auto traffic = [&](std::size_t round) {
    for (const std::size_t size : {20 * kib, 32 * kib, 300 * kib}) {
      ok(ends.client.send(1, ok(kept.slice(round * 1000, size))));
      ok(ends.server.send(2, ok(ends.server.recv(1)).data));
      const Message echo = ok(ends.client.recv(2));
      CHECK(echo.data.text() == kept.text().substr(round * 1000, size));
    }
    ok(ends.client.send(1, pooled_pattern(node.worker, 100 * kib, round)));
    CHECK(has_pattern(ok(ends.server.recv(1)), 100 * kib, round));
    ok(ends.client.send_frames(1, std::vector{ok(kept.slice(0, 9)), ok(kept.slice(9, 50 * kib))}));
    ok(ends.server.recv_frames(1));
    const RegionKey key = ok(region.grant(Rights::write, round * 1000, 40 * kib));
    ok(ok(ends.client.open(key)).put(0, ok(kept.slice(0, 40 * kib))));
    ok(region.revoke(key));
  };
  for (std::size_t round = 0; round < 3; ++round) traffic(round);
  // The cache of blocks forgets one that is unused for a second, as one can be in a slow guest.
  std::size_t rounds_without = 0;
  for (std::size_t round = 0; round < 10; ++round) {
    const std::uint64_t before = registrations();
    traffic(round);
    rounds_without += registrations() == before ? 1U : 0U;
  }
  CHECK(rounds_without >= 8);
  CHECK(work_of(ends.server).windows_bound > 60);
}

TEST_CASE("without windows a key is registered once for all its peers and until it is revoked") {
  if (!has_adapters()) return;
  constexpr std::size_t size = 4'321;
  const Node node(each_link({{"verbs_memory_windows", "off"}}));
  const Region region = node.worker.expose(pattern(region_size));
  const RegionKey key = ok(region.grant(Rights::write, 100, size));
  const Loopback first(node.worker);
  const Loopback second(node.worker);
  const std::array remotes{ok(first.client.open(key)), ok(second.client.open(key))};
  for (const RemoteRegion& remote : remotes) ok(remote.put_copy(0, "inside"));
  CHECK(work_of(first.server).registrations + work_of(second.server).registrations == 1);
  CHECK(is_registered(size));
  CHECK_FALSE(is_registered(region_size));
  ok(region.revoke(key));
  CHECK_FALSE(is_registered(size));
  ok(first.client.send(1, pattern(mib)));
  CHECK(has_pattern(ok(first.server.recv(1)), mib));
}

TEST_CASE("puts and gets and 64-bit atomics need nothing of the owner's threads") {
  if (!has_adapters()) return;
  const Owner owner(each_link(), false);
  const RemoteRegion remote = owner.open();
  owner.process().signal(SIGSTOP);
  ok(remote.put(0, pattern(mib, 7), Signal{counter, 5}));
  const Buffer back = ok(remote.get(0, mib));
  CHECK(has_pattern(back.bytes(), mib, 7));
  CHECK(work_of(owner.peer()).bytes_direct == 2 * mib);
  CHECK(ok(remote.atomic<std::uint64_t>(counter, AtomicOp::add, 1)) == 5);
  CHECK(ok(remote.atomic<std::uint64_t>(counter, AtomicOp::bit_xor, 3)) == 6);
  CHECK(ok(remote.compare_swap<std::uint64_t>(counter, 5, 9)) == 5);
  owner.process().signal(SIGCONT);
  ok(owner.contents(9));
}

TEST_CASE("links work with and without a shared receive queue") {
  if (!has_adapters()) return;
  for (const char* shared : {"on", "off"}) {
    const Node node(each_link({{"verbs_shared_receives", shared}}));
    // More than one queue admits.
    std::deque<Loopback> links;
    for (int count = 0; count < 10; ++count) links.emplace_back(node.worker);
    CHECK(output_of("rdma resource show srq").empty() == (shared == std::string("off")));
    for (std::uint64_t seed = 0; seed < 30; ++seed) {
      for (const Loopback& link : links) link.client.send(1, pattern(9 * kib, seed)).detach();
    }
    for (const Loopback& link : links) {
      for (std::uint64_t seed = 0; seed < 30; ++seed)
        REQUIRE(has_pattern(ok(link.server.recv(1)), 9 * kib, seed));
    }
  }
}

}  // namespace ferry::testing
