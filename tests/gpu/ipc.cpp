#include <csignal>

#include "tests/gpu/cuda.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

const Options over_shm{{"transports", "shm"}, {"log_level", "off"}, long_fetch_grace};

/// Receives into GPU memory, and answers each message with the number of handles that it has open.
void count_handles(Side& side) {
  while (side.peer().recv(1, default_allocator, gpu()).wait())
    side.peer().send_value(2, ok(side.peer().describe()).gpu.open_handles).detach();
}

template <class Payload>
std::size_t handles_after(const Pair& pair, Payload payload) {
  ok(pair.peer().send_sync(1, std::move(payload)));
  return ok(pair.peer().recv_value<std::size_t>(2));
}

// Once the peer has answered, its receive for the next message is about to be posted.
struct Borrower : Pair {
  explicit Borrower(Options more = {}) : Pair(with_shm(std::move(more)), count_handles) {}

  static Options with_shm(Options more) {
    more.insert(more.begin(), over_shm.begin(), over_shm.end());
    return more;
  }
};

}  // namespace

TEST_CASE("the path that was taken can be asked") {
  const Pair pair(each_gpu_path(), echo_through_gpu);
  auto receiving = pair.peer().recv(1, default_allocator, gpu());
  ok(pair.peer().send_sync(1, own_gpu_pattern(mib)));
  CHECK(holds_pattern(ok(receiving.wait()).data, mib));
  const EndpointInfo info = ok(pair.peer().describe());
  CHECK((uses_ipc(pair.options) ? info.gpu.ipc : info.gpu.staged) == 2 * mib);
  CHECK(info.gpu.ipc + info.gpu.staged + info.gpu.direct == 2 * mib);
  if (!uses_ipc(pair.options))
    check_mentions(to_string(info),
                   info.transport == "tcp" ? "not shared memory" : "cuda_ipc is off");
}

TEST_CASE("within one process a payload is copied directly on any link") {
  const Node node(each_gpu_path());
  const Loopback ends(node.worker);
  auto receiving = ends.server.recv(1, default_allocator, gpu());
  ok(ends.client.send(1, gpu_pattern(100)));
  CHECK(holds_pattern(ok(receiving.wait()).data, 100));
  CHECK(ok(ends.client.describe()).gpu.direct == 100);
}

TEST_CASE("the cache has one handle for an allocation and is bounded") {
  const Borrower pair(Options{{"cuda_ipc_handles", "3"}});
  const Bytes whole = own_gpu_pattern(mib).freeze();
  for (std::size_t part = 0; part < 4; ++part)
    CHECK(handles_after(pair, ok(whole.slice(part * 64 * kib, 64 * kib))) == 1);
  std::vector<Bytes> kept;
  for (std::size_t count = 2; count < 7; ++count)
    CHECK(handles_after(pair, kept.emplace_back(own_gpu_pattern(mib).freeze())) ==
          std::min<std::size_t>(count, 3));
  CHECK(handles_after(pair, whole) == 3);
}

TEST_CASE("memory is freed only once the peer has closed its handle") {
  const Borrower pair;
  const Freed freed;
  Bytes bytes = own_gpu_pattern(mib, 0, freed.callback()).freeze();
  CHECK(handles_after(pair, bytes) == 1);
  pair.process().signal(SIGSTOP);
  bytes = {};
  ok(pair.worker.sleep(20ms));
  CHECK_FALSE(freed.yet());
  pair.process().signal(SIGCONT);
  freed.await();
  CHECK(handles_after(pair, pattern(1)) == 0);
}

TEST_CASE("memory that a frozen peer has open outlasts the connection until the peer lets go") {
  for (const int signal : {SIGCONT, SIGKILL}) {
    Borrower pair;
    const Freed freed;
    Bytes bytes = own_gpu_pattern(mib, 0, freed.callback()).freeze();
    CHECK(handles_after(pair, bytes) == 1);
    pair.process().signal(SIGSTOP);
    pair.take_peer().abort();
    bytes = {};
    ok(pair.worker.sleep(20ms));
    CHECK_FALSE(freed.yet());
    pair.process().signal(signal);
    freed.await();
  }
}

TEST_CASE("handles are closed when their peer goes") {
  Pair pair(over_shm, [](Side& side) {
    ok(side.peer().send_sync(1, gpu_pattern(mib)));
    idle(side);
  });
  ok(pair.peer().recv(1, default_allocator, gpu()));
  CHECK(ok(pair.peer().describe()).gpu.open_handles == 1);
  pair.process().signal(SIGKILL);
  CHECK(pair.await_ending().code() == Errc::peer_lost);
  CHECK(ok(pair.peer().describe()).gpu.open_handles == 0);
}

TEST_CASE("a peer that is killed during transfers fails them and no part is a success") {
  const Options options = each_gpu_path({{"log_level", "off"}});
  constexpr std::size_t size = 6 * mib;
  for (int round = 0; round < 8; ++round) {
    const Pair pair(options, echo_through_gpu);
    std::vector<Future<Filled, RecvError>> receives(4);
    std::vector<Future<void, SendError<Bytes>>> sends(4);
    const Bytes sent = gpu_pattern(size).freeze();
    for (auto& receiving : receives) receiving = pair.peer().recv_exact(1, gpu_pattern(size, 9));
    for (auto& sending : sends) sending = pair.peer().send(1, sent);
    ok(sends.front().wait());
    ok(pair.worker.sleep(round * 700us));
    pair.process().signal(SIGKILL);
    for (auto& receiving : receives) {
      const auto outcome = receiving.wait();
      CHECK((outcome ? holds_pattern(outcome->buffer, size)
                     : outcome.error().code() == Errc::peer_lost));
    }
    for (auto& sending : std::span(sends).subspan(1)) {
      const auto outcome = sending.wait();
      CHECK((outcome || outcome.error().buffer.size() == size));
    }
  }
}

TEST_CASE("unawaited GPU sends arrive before a close ends and a shutdown frees their memory") {
  const Freed freed;
  {
    Pair pair(each_gpu_path(), [](Side& side) {
      for (std::uint64_t seed = 0; seed < 20; ++seed)
        CHECK(holds_pattern(ok(side.peer().recv(1, default_allocator, gpu())).data, mib, seed));
    });
    for (std::uint64_t seed = 0; seed < 20; ++seed)
      pair.peer()
          .send(1,
                seed < 19 ? gpu_pattern(mib, seed) : own_gpu_pattern(mib, seed, freed.callback()))
          .detach();
    ok(pair.take_peer().close());
    pair.finish();
  }
  CHECK(freed.yet());
}

}  // namespace ferry::testing
