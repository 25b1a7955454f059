// A held stream, with nothing warmed up. The driver's frees, allocations and opens all wait for it.

#include "tests/gpu/framework_memory.hpp"
#include "tests/gpu/region_owner.hpp"

namespace ferry::testing {
namespace {

/// Sends a new allocation for each seed that it is given, and frees it afterwards.
void send_new_allocations(Side& side) {
  while (const auto seed = side.peer().recv_value<std::uint64_t>("seed").wait())
    ok(side.peer().send_sync(1, own_gpu_pattern(3 * mib, *seed)));
}

/// A stream that is held until the peer sends "go on".
struct HeldStream : GatedStream {
  explicit HeldStream(const Endpoint& peer) : GatedStream(false), go_on(peer.recv("go on")) {
    ok(hold_stream(gpu(), get(), go_on));
  }

  Future<Message> go_on;
};

}  // namespace

TEST_CASE("a held stream waits for the first receive of a process") {
  standin("workers_may_wait", 1);
  const Pair pair(each_gpu_path(), send_new_allocations);
  const Buffer result = gpu_pattern(3 * mib);
  GatedStream stream(false);
  for (std::uint64_t seed = 1; seed < 4; ++seed) {
    Buffer target = own_gpu_pattern(3 * mib);
    const void* address = target.data();
    auto receiving = pair.peer().recv_exact(1, std::move(target)).timeout(20s);
    ok(hold_stream(gpu(), stream.get(), receiving));
    stream.copy(const_cast<void*>(result.data()), address, 3 * mib);
    ok(pair.peer().send_value("seed", seed));
    const Filled filled = ok(receiving.wait());
    stream.finish();
    CHECK(holds_pattern(result, 3 * mib, seed));
  }
}

TEST_CASE("while a stream is held nothing is freed and all traffic goes on") {
  standin("workers_may_wait", 1);
  set_gpu_pool_limit(0);
  const Pair pair(each_gpu_path(), echo_through_gpu);
  const Freed freed;
  Buffer own = own_gpu_pattern(5 * mib, 1, freed.callback());
  Buffer pooled = gpu_pattern(9 * mib, 2);
  std::vector<Message> echoes;
  {
    HeldStream stream(pair.peer());
    ok(pair.peer().send(1, std::move(own)));
    ok(pair.peer().send(1, std::move(pooled)));
    for (int echo = 0; echo < 2; ++echo)
      echoes.push_back(ok(pair.peer().recv(1, default_allocator, gpu()).timeout(20s)));
    CHECK_FALSE(freed.yet());
    ok(pair.peer().send_copy("go on", ""));
    ok(stream.go_on.wait());
  }
  freed.await();
  CHECK((holds_pattern(echoes[0].data, 5 * mib, 1) && holds_pattern(echoes[1].data, 9 * mib, 2)));
  set_gpu_pool_limit(1024 * mib);
}

TEST_CASE("receives that always hold a stream come to use CUDA IPC") {
  const Pair pair({{"transports", "shm"}}, [](Side& side) {
    const Bytes data = gpu_pattern(mib, 1).freeze();
    while (side.peer().recv("ask").wait()) ok(side.peer().send_sync(1, data));
  });
  GatedStream stream(false);
  Buffer target = gpu_pattern(mib);
  for (int round = 0; round < 3; ++round) {
    auto receiving = pair.peer().recv_exact(1, std::move(target)).timeout(20s);
    ok(hold_stream(gpu(), stream.get(), receiving));
    ok(pair.peer().send_copy("ask", ""));
    target = ok(receiving.wait()).buffer;
    ok(await_gpu_releases(20s));
  }
  CHECK(holds_pattern(target, mib, 1));
  CHECK(ok(pair.peer().describe()).gpu.ipc == 2 * mib);
}

TEST_CASE("a region that is first used while a stream is held is served and mapped later") {
  const GpuOwner owner(Options{{"transports", "shm"}});
  const Bytes data = gpu_pattern(mib, 4).freeze();
  {
    const HeldStream stream(owner.peer());
    ok(owner.remote.put(0, data, Signal{counter_at}).timeout(20s));
  }
  const Buffer there = owner.contents(1);
  CHECK(has_pattern(there.bytes().first(mib), mib, 4));
  CHECK(ok(owner.peer().describe()).gpu.ipc == 0);
  ok(owner.remote.put(0, data));
  CHECK(ok(owner.peer().describe()).gpu.ipc == mib);
}

TEST_CASE("holds that overlap without end do not keep memory from being freed") {
  const Node node;
  const Loopback ends(node.worker);
  const Freed freed;
  Buffer own = own_gpu_pattern(mib, 0, freed.callback());
  GatedStream stream(false);
  auto earlier = node.worker.sleep(50ms);
  ok(hold_stream(gpu(), stream.get(), earlier));
  own = {};
  while (!freed.yet()) {
    auto later = node.worker.sleep(50ms);
    ok(hold_stream(gpu(), stream.get(), later));
    static_cast<void>(node.worker.sleep(10ms).wait());
    earlier = std::move(later);
  }
  ok(earlier.wait());
}

TEST_CASE("the application's own free behind a held stream fails the operation and loses nothing") {
  if (lacks_standin()) return;
  const Pair pair({{"transports", "shm"}, {"log_level", "off"}}, echo);
  GatedStream stream(false);
  std::optional<OwnDeviceMemory> memory(mib);
  auto receiving = pair.peer().recv_exact(1, gpu_pattern(mib));
  ok(hold_stream(gpu(), stream.get(), receiving));
  std::thread freeing([&memory] { memory.reset(); });
  while (standin("exclusive_calls") == 0) std::this_thread::yield();
  ok(pair.peer().send(1, pattern(mib, 6)));
  check_mentions(fails(receiving.wait(), Errc::system), "held stream");
  freeing.join();
  CHECK(has_pattern(ok(pair.peer().recv(1)), mib, 6));
}

}  // namespace ferry::testing
