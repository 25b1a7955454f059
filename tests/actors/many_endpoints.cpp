#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// A line of /proc/self/status, in bytes.
std::size_t resident(std::string_view name) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != name) {
  }
  std::size_t size = 0;
  status >> size;
  return size * kib;
}

std::size_t memory_held() { return heap_in_use() + resident("RssShmem:"); }

bool allow_descriptors(rlim_t count) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = count;
  return ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

void answer_calls(Side& side) {
  side.worker.on_am(1, [](ActiveMessage message) { return std::move(message.data); });
  const Listener listener =
      ok(side.worker.listen("127.0.0.1:0", [](Endpoint peer) { std::move(peer).detach(); }));
  ok(side.peer().send_copy(1, listener.address()));
  idle(side);
}

/// Opens endpoints until there are `count`, and makes a call on each new one.
Task<Result<void>> open_up_to(const Worker& worker, const std::string& address,
                              std::vector<Endpoint>& peers, std::size_t count, std::size_t size) {
  const Bytes request = pattern(size).freeze();
  while (peers.size() < count) {
    FERRY_CO_TRY(Endpoint peer, co_await worker.connect(address));
    FERRY_CO_TRY(const Buffer reply, co_await peer.call(1, request));
    REQUIRE(reply.text() == request.text());
    peers.push_back(std::move(peer));
  }
  co_return {};
}

}  // namespace

TEST_CASE("ten thousand idle endpoints each hold little memory") {
#ifdef FERRY_NO_BLOCK_CACHE
  return skip("AddressSanitizer has the allocator");
#endif
  if (!allow_descriptors(10'200)) return skip("the hard limit on descriptors is too low");
  std::string link;
  SUBCASE("shm") { link = "shm"; }
  SUBCASE("tcp") { link = "tcp"; }
  const Pair pair({{"transports", link}}, answer_calls);
  const std::string address = text_of(ok(pair.peer().recv(1)));
  std::vector<Endpoint> peers;
  const std::size_t before = memory_held();
  for (const std::size_t count : {1'000U, 10'000U}) {
    ok(pair.worker.block_on(open_up_to(pair.worker, address, peers, count, 8)));
    const std::size_t each = (memory_held() - before) / count;
    MESSAGE(count, " endpoints on ", link, " hold ", each, " bytes each");
    CHECK(each <= (link == "tcp" ? 16 : 64) * kib);
  }
}

TEST_CASE("the heartbeats of a thousand idle endpoints use under a fiftieth of a core") {
#ifdef FERRY_NO_BLOCK_CACHE
  return skip("under AddressSanitizer, the time would be the sanitizer's");
#endif
  if (!allow_descriptors(1'200)) return skip("the hard limit on descriptors is too low");
  const Pair pair(each_link(), answer_calls);
  const std::string address = text_of(ok(pair.peer().recv(1)));
  std::vector<Endpoint> peers;
  ok(pair.worker.block_on(open_up_to(pair.worker, address, peers, thinned(1'000U, 10U), 8)));
  // Two seconds hold one round of beats.
  const auto share_of_a_core = [&pair] {
    const std::clock_t start = std::clock();
    ok(pair.worker.sleep(2s));
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / 2;
  };
  // A busy machine makes each waking dearer.
  double share = share_of_a_core();
  for (int again = 0; again < 4 && share >= 0.02; ++again) share = share_of_a_core();
  MESSAGE("they use ", share, " of a core");
  CHECK(share < 0.02);
}

TEST_CASE("an endpoint that has been busy gives its rings' pages back") {
  const Pair pair({{"transports", "shm"}}, answer_calls);
  const std::string address = text_of(ok(pair.peer().recv(1)));
  std::vector<Endpoint> peers;
  const std::size_t before = resident("RssShmem:");
  ok(pair.worker.block_on(open_up_to(pair.worker, address, peers, 20, 3 * mib)));
  // No event tells of it.
  while (resident("RssShmem:") > before + peers.size() * 48 * kib) ::usleep(50'000);
  for (const Endpoint& peer : peers) {
    const Buffer reply = ok(peer.call(1, pattern(mib)));
    CHECK(has_pattern(reply.bytes(), mib));
  }
}

}  // namespace ferry::testing
