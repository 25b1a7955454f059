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

}  // namespace ferry::testing
