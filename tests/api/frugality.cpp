#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "tests/support/pair.hpp"

namespace {

constinit thread_local std::size_t allocations = 0;

}  // namespace

#ifndef FERRY_NO_BLOCK_CACHE
// glibc lets a program replace malloc, and every form of new goes through it.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
#endif

namespace ferry::testing {
namespace {

/// Every small form of send and receive, with the receive posted both before and after the arrival.
Task<Result<void>> exchange(const Endpoint& peer, const Worker& worker, Buffer& reused) {
  auto early = peer.recv(1);
  FERRY_CO_TRY(co_await peer.send_value(2, 42));
  FERRY_CO_TRY(co_await peer.send_copy(3, "eight by"));
  FERRY_CO_TRY(co_await peer.send(1, Buffer::copy_of("a small message")));
  FERRY_CO_TRY(co_await early);
  FERRY_CO_TRY(co_await worker.recv(TagPattern::masked(2, 3)).timeout(1h));
  FERRY_CO_TRY(Filled filled, co_await peer.recv_into(3, std::move(reused)));
  reused = std::move(filled.buffer);
  co_return {};
}

}  // namespace

TEST_CASE("small sends and receives on the worker's thread allocate nothing in steady state") {
  const Options link = each_link();
  // OpenSSL allocates for each record.
  if (link.back().first == "encrypt") return;
  const std::size_t at_start = allocations;
  const Pair pair(link, echo);
  if (allocations == at_start)
    return skip("AddressSanitizer has the allocator, and the block cache is off");
  const auto count = [&pair]() -> Task<Result<std::size_t>> {
    Buffer reused = ok(Buffer::allocate(64));
    std::size_t before = 0;
    // Long enough for credit to be renewed many times.
    for (int round = 0; round < thinned(24'000, 2'000); ++round) {
      if (round == thinned(4'000, 1'000)) before = allocations;
      FERRY_CO_TRY(co_await exchange(pair.peer(), pair.worker, reused));
    }
    co_return allocations - before;
  };
  CHECK(ok(pair.worker.block_on(count)) == 0);
}

TEST_CASE("an idle context with a peer uses under a thousandth of a core") {
  const Pair pair(each_link(), echo);
  ok(pair.peer().send(1, pattern(mib)));
  ok(pair.peer().recv(1));
  auto pending = pair.peer().recv(1);
  ok(pair.peer().flush());
  const auto share_of_a_core = [] {
    const std::clock_t start = std::clock();
    ::usleep(2'000'000);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / 2;
  };
  // The worker first spins and gives pages back, and a busy machine makes each waking dearer.
  double share = share_of_a_core();
  for (int again = 0; again < 4 && share >= 0.001; ++again) share = share_of_a_core();
  CHECK(share < 0.001);
}

// Each would take minutes, and so pass the test's deadline, if it walked a queue for each message.
TEST_CASE("late handlers and dropped receives put many messages in order") {
#ifdef FERRY_NO_BLOCK_CACHE
  // AddressSanitizer makes each message forty times dearer, so the other builds judge the time.
  constexpr std::uint64_t count = 20'000;
#else
  constexpr std::uint64_t count = 400'000;
#endif
  const Node node({{"receive_budget", "1G"}, {"worker_receive_budget", "1G"}}, true);
  const Loopback link(node.worker);
  std::vector<Future<Message>> receives;
  receives.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    receives.push_back(link.server.recv(1));
    ok(link.client.send_value(1, index));
    ok(link.client.am_send_copy(index % 2, std::as_bytes(std::span(&index, 1))));
  }
  ok(link.client.send_copy(2, ""));
  ok(link.client.flush());
  ok(link.server.probe(2));
  for (std::uint64_t index = 0; index < count; index += 2) receives[index] = {};
  receives.clear();

  std::uint64_t in_order = 0;
  for (const int id : {0, 1}) {
    node.worker.on_am(id, [&in_order](const ActiveMessage& message) {
      in_order += ok(message.data.as<std::uint64_t>()) == in_order ? 1U : 0U;
    });
  }
  ok(link.client.call(3, Bytes()).then([](const Result<Buffer>& /*not_found*/) {}));
  CHECK(in_order == count);
  for (std::uint64_t index = 0; index < count; ++index)
    REQUIRE(ok(link.server.recv_value<std::uint64_t>(1)) == index);
}

}  // namespace ferry::testing
