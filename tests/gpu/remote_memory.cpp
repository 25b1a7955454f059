#include <algorithm>
#include <csignal>
#include <cstring>

#include "tests/gpu/region_owner.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("puts and gets work between every pair of host and GPU memory") {
  const Options options = each_gpu_path();
  for (const RegionKind kind : {RegionKind::gpu, RegionKind::shared, RegionKind::heap}) {
    const GpuOwner owner(options, kind);
    std::int64_t signals = 0;
    for (const Device local : {Device(), gpu()}) {
      for (const std::size_t size : {std::size_t{1}, 100 * kib, data_size}) {
        CAPTURE(kind);
        CAPTURE(local);
        CAPTURE(size);
        const auto seed = static_cast<std::uint64_t>(++signals);
        const std::size_t offset = data_size - size;
        auto putting =
            owner.remote.put(offset, ok(pattern(size, seed).copy_to(local)), Signal{counter_at});
        const Buffer there = owner.contents(signals);
        CHECK(has_pattern(there.bytes().subspan(offset), size, seed));
        ok(putting.wait());
        const Buffer back = ok(owner.remote.get_into(offset, ok(Buffer::allocate(size, local))));
        CHECK((back.device() == local && holds_pattern(back, size, seed)));
      }
    }
    CHECK((ok(owner.peer().describe()).gpu.ipc > 0) ==
          (kind == RegionKind::gpu && uses_ipc(options)));
    CHECK(fails(owner.remote.put(data_size, gpu_pattern(9)), Errc::invalid_argument)
              .buffer.device() == gpu());
    ok(owner.close());
    fails(owner.remote.put(0, gpu_pattern(9)), Errc::unauthorized);
  }
}

TEST_CASE("a batch moves scattered pages of GPU memory behind its stream") {
  const GpuOwner owner(each_gpu_path());
  constexpr std::size_t page = 4 * kib;
  constexpr std::size_t pages = 1000;
  std::vector<Transfer> reversed(pages);
  for (std::size_t index = 0; index < pages; ++index)
    reversed[index] = {index * page, (pages - 1 - index) * 2 * page, page};
  const Region source = owner.worker.expose(gpu_pattern(pages * page, 1));
  const Region target = owner.worker.expose(gpu_pattern(pages * page, 2));
  const Buffer result = gpu_pattern(pages * page, 3);
  GatedStream stream;
  stream.copy(unsafe::view(source).data(), result.data(), result.size());
  ok(source.after(stream.get()));
  auto putting = owner.remote.put_batch(source, reversed, Signal{counter_at});
  owner.peer().fence().detach();
  auto getting = owner.remote.get_batch(target, reversed, Signal{counter_at});
  stream.open();
  ok(putting.wait());
  ok(getting.wait());
  const Buffer there = owner.contents(2);
  CHECK(has_pattern(there.bytes().subspan(reversed[0].remote_offset, page), page, 3));
  Buffer back = ok(Buffer::allocate(pages * page));
  ok(target.read(0, back.bytes()));
  CHECK(has_pattern(back.bytes(), pages * page, 3));
}

TEST_CASE("a list of ranges works between every pair of host and GPU memory") {
  const Options options = each_gpu_path();
  const Node node(options);
  const Loopback ends(node.worker);
  const std::vector<ByteRange> ranges{
      {700 * kib, 300 * kib}, {9, 1}, {100 * kib, 200 * kib}, {16, 8}};
  constexpr std::size_t size = 500 * kib + 1;
  for (const bool on_gpu : {true, false}) {
    const Region region =
        on_gpu ? node.worker.expose(gpu_pattern(mib)) : ok(node.worker.allocate_region(mib));
    Buffer expected = ok(Buffer::allocate(mib));
    std::ranges::fill(expected.bytes(), std::byte{0});
    ok(region.write(0, expected.bytes()));
    const RemoteRegion remote = ok(ends.client.open(ok(region.grant(Rights::read_write, ranges))));
    std::uint8_t round = 0;
    for (const Device local : {Device(), gpu()}) {
      const Buffer data = pattern(size, ++round);
      ok(remote.put(0, ok(data.copy_to(local)), Signal{size}));
      CHECK(ok(region.wait_until(16, round)) == round);
      std::memcpy(&expected.bytes()[700 * kib], data.data(), 300 * kib);
      expected.bytes()[9] = data.bytes()[300 * kib];
      std::memcpy(&expected.bytes()[100 * kib], &data.bytes()[300 * kib + 1], 200 * kib);
      expected.bytes()[16] = std::byte{round};
      Buffer there = ok(Buffer::allocate(mib));
      ok(region.read(0, there.bytes()));
      CHECK((there.text() == expected.text()));
      CHECK(holds_pattern(ok(remote.get_into(0, ok(Buffer::allocate(size, local)))), size, round));
    }
  }
}

TEST_CASE("atomics on GPU memory from several peers lose no update") {
  const Node node(each_gpu_path());
  const Region region = node.worker.expose(ok(ok(Buffer::allocate(16)).copy_to(gpu())));
  const RegionKey key = ok(region.grant(Rights::read_write));
  const Loopback first(node.worker);
  const Loopback second(node.worker);
  const std::array remotes{ok(first.client.open(key)), ok(second.client.open(key))};
  auto waiting = region.wait_until(0, 100);
  for (std::size_t count = 0; count < 100; ++count)
    remotes.at(count % 2).atomic<std::uint64_t>(0, AtomicOp::add, 1).detach();
  CHECK(ok(waiting.wait()) == 100);
  CHECK(ok(remotes[0].compare_swap<std::uint32_t>(12, 0, 7)) == 0);
  CHECK(ok(region.load<std::uint32_t>(12)) == 7);
  fails(region.atomic<std::uint64_t>(0, AtomicOp::add, 1), Errc::unsupported);
  fails(region.wait_until(0, 101).timeout(5ms), Errc::timed_out);
}

TEST_CASE("kernels signal a GPU without native atomics only as its sole signaller") {
  if (testing_verbs()) return skip("kernels need shared memory");
  if (lacks_standin()) return;
  standin("no_native_atomics", 1);
  const GpuOwner owner(Options{{"transports", "shm"}});
  const Device other = devices().at(2);
  check_mentions(
      fails(DeviceList::create(other, std::array{DeviceEntry{&owner.remote}}), Errc::unsupported),
      "sole_signaller");
  ok(DeviceList::create(other, std::array{DeviceEntry{&owner.remote, nullptr, true}}));
  standin("no_native_atomics", 0);
}

TEST_CASE("a region that a dead peer had mapped comes back whole") {
  Pair pair({{"transports", "shm"}, {"log_level", "off"}}, [](Side& side) {
    const RemoteRegion remote = ok(side.peer().open(ok(side.peer().recv_value<RegionKey>("key"))));
    ok(remote.put(0, gpu_pattern(mib, 5)));
    side.tell();
    idle(side);
  });
  Region region = pair.worker.expose(own_gpu_pattern(mib));
  ok(pair.peer().send_value("key", ok(region.grant(Rights::write))));
  pair.hear();
  pair.process().signal(SIGSTOP);
  pair.take_peer().abort();
  auto closing = std::move(region).close();
  ok(pair.worker.sleep(20ms));
  CHECK_FALSE(closing.ready());
  pair.process().signal(SIGKILL);
  Buffer memory = ok(closing.wait());
  CHECK(holds_pattern(memory, mib, 5));
  ok(memory.release<OwnDeviceMemory>());
}

TEST_CASE("a GPU region stays unsafe while a peer that was given up has it mapped") {
  Pair pair({{"transports", "shm"}, {"close_timeout", "100ms"}, {"log_level", "off"}},
            [](Side& side) {
              const auto key = ok(side.peer().recv_value<RegionKey>("key"));
              const RemoteRegion remote = ok(side.peer().open(key));
              ok(remote.put(0, gpu_pattern(mib)));
              side.tell();
              idle(side);
            });
  const Region region = pair.worker.expose(own_gpu_pattern(mib));
  const RegionKey key = ok(region.grant(Rights::write));
  ok(pair.peer().send_value("key", key));
  pair.hear();
  pair.process().signal(SIGSTOP);
  pair.take_peer().abort();
  check_mentions(fails(region.revoke(key), Errc::timed_out), "unsafe");
  pair.process().signal(SIGCONT);
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!region.revoke(key).wait()) REQUIRE(std::chrono::steady_clock::now() < deadline);
}

TEST_CASE("a region's stream holds back later batches alone and they can be cancelled") {
  const GpuOwner owner(each_gpu_path());
  const Region local = owner.worker.expose(gpu_pattern(data_size, 1));
  const Loopback ends(owner.worker);
  const RemoteRegion served = ok(ends.client.open(ok(local.grant(Rights::read_write))));
  const std::array whole{Transfer{0, 0, data_size}};
  const GatedStream stream;
  auto earlier = owner.remote.get_batch(local, whole);
  ok(local.after(stream.get()));
  ok(earlier.wait());
  ok(served.put_copy(0, "a peer is not held back"));
  fails(owner.remote.put_batch(local, whole).timeout(5ms), Errc::timed_out);
  fails(owner.worker.expose(ok(Buffer::allocate(8, gpu(), MemoryKind::pinned))).after(stream.get()),
        Errc::unsupported);
}

}  // namespace ferry::testing
