// How much the driver is asked to do. On a real driver these check only the data.

#include <deque>

#include "tests/gpu/framework_memory.hpp"
#include "tests/gpu/region_owner.hpp"

namespace ferry::testing {
namespace {

const Options by_ipc{{"transports", "shm"}, long_fetch_grace};
constexpr std::size_t page_size = 4 * kib;
constexpr std::size_t page_count = 1000;

/// Sends 100 views of one segment that is allocated as it is told, and drops each at once.
void send_views(Side& side) {
  const Segment segment(4 * mib, static_cast<Allocated>(ok(side.peer().recv_value<int>("how"))));
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const std::size_t offset = 2 * mib - 40 * kib + seed * 256;
    ok(side.peer().send_sync(1, filled(segment.view(offset, 64 * kib), seed)));
  }
  side.hear();
  ok(await_gpu_releases(20s));
  CHECK(segment.views() == 0);
  side.tell();
}

void receive_views(const Pair& pair, Allocated how) {
  ok(pair.peer().send_value("how", static_cast<int>(how)));
  for (std::uint64_t seed = 0; seed < 100; ++seed)
    CHECK(holds_pattern(ok(pair.peer().recv(1, default_allocator, gpu())).data, 64 * kib, seed));
  pair.tell();
  pair.hear();
}

std::vector<Transfer> pages_with_stride(std::size_t stride) {
  std::vector<Transfer> pages(page_count);
  for (std::size_t index = 0; index < page_count; ++index)
    pages[index] = {index * page_size, index * stride, page_size};
  return pages;
}

void check_pages(const GpuOwner& owner, const Region& local, std::size_t stride) {
  Buffer expected = ok(Buffer::allocate(local.size()));
  ok(local.read(0, expected.bytes()));
  const Buffer there = owner.contents(0);
  CHECK(std::ranges::all_of(pages_with_stride(stride), [&](const Transfer& page) {
    return there.text().substr(page.remote_offset, page_size) ==
           expected.text().substr(page.local_offset, page_size);
  }));
}

}  // namespace

TEST_CASE("100 sends from one allocation of a framework open one handle") {
  const Pair pair(by_ipc, send_views);
  standin("opens");
  receive_views(pair, Allocated::plainly);
  CHECK_COUNT("opens", == 1);
  CHECK(ok(pair.peer().describe()).gpu.ipc == 100 * (64 * kib));
}

TEST_CASE("VMM and pool memory go by IPC") {
  for (const Allocated how : {Allocated::by_vmm, Allocated::from_pool}) {
    const Pair pair(by_ipc, send_views);
    standin("vmm_imports");
    receive_views(pair, how);
    // Each view lies in two mappings.
    if (how == Allocated::by_vmm) CHECK_COUNT("vmm_imports", == 2);
    const GpuTraffic traffic = ok(pair.peer().describe()).gpu;
    CHECK_MESSAGE(traffic.ipc == 100 * (64 * kib), traffic.why_staged);
  }
}

TEST_CASE("new memory behind the same addresses is not taken for the old") {
  const Pair pair(by_ipc, [](Side& side) {
    const Segment segment(2 * mib, Allocated::by_vmm);
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      ok(side.peer().send_sync(1, filled(segment.view(0, mib), seed)));
      while (segment.views() > 0) ok(await_gpu_releases(20s));
      segment.remap();
    }
    idle(side);
  });
  for (std::uint64_t seed = 0; seed < 3; ++seed)
    CHECK(holds_pattern(ok(pair.peer().recv(1, default_allocator, gpu())).data, mib, seed));
  CHECK(ok(pair.peer().describe()).gpu.ipc == 3 * mib);
  while (ok(pair.peer().describe()).gpu.open_handles > 0) ok(pair.worker.sleep(10ms));
}

TEST_CASE("a region of VMM or pool memory is mapped by its peer") {
  for (const Allocated how : {Allocated::by_vmm, Allocated::from_pool}) {
    const Segment segment(6 * mib, how);
    const Pair pair(by_ipc, [](Side& side) {
      const auto remote = ok(side.peer().open(ok(side.peer().recv_value<RegionKey>("key"))));
      ok(remote.put(0, gpu_pattern(4 * mib, 3)));
      CHECK(ok(side.peer().describe()).gpu.ipc == 4 * mib);
      side.tell();
      idle(side);
    });
    Region region = pair.worker.expose(segment.view(mib, 4 * mib));
    ok(pair.peer().send_value("key", ok(region.grant(Rights::write))));
    pair.hear();
    CHECK(holds_pattern(ok(std::move(region).close()), 4 * mib, 3));
  }
}

TEST_CASE("a handle that cannot be opened is tried once") {
  if (lacks_standin()) return;
  const Pair pair(by_ipc, send_views);
  standin("opens");
  standin("opens_fail", 1);
  receive_views(pair, Allocated::plainly);
  standin("opens_fail", 0);
  CHECK_COUNT("opens", <= 2);
  check_mentions(ok(pair.peer().describe()).gpu.why_staged, "cannot open");
}

TEST_CASE("a peer maps no block that holds other buffers") {
  const Pair pair(by_ipc, echo_through_gpu);
  standin("shared_blocks_exported");
  std::vector<Bytes> kept;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    ok(pair.peer().send(1, kept.emplace_back(gpu_pattern(20 * kib, seed).freeze())));
    CHECK(has_pattern(ok(pair.peer().recv(1)), 20 * kib, seed));
  }
  CHECK_COUNT("shared_blocks_exported", == 0);
}

TEST_CASE("1000 adjacent pages are one copy and 1000 scattered ones are one call") {
  const GpuOwner owner(by_ipc);
  const Region local = owner.worker.expose(gpu_pattern(page_count * page_size, 1));
  for (const std::size_t stride : {page_size, 2 * page_size}) {
    standin("copies");
    standin("copy_calls");
    ok(owner.remote.put_batch(local, pages_with_stride(stride)));
    CHECK_COUNT("copies", == (stride == page_size ? 1 : page_count));
    CHECK_COUNT("copy_calls", == 1);
    check_pages(owner, local, stride);
  }
}

TEST_CASE("older drivers move scattered pages without waiting in between") {
  if (lacks_standin()) return;
  const Routine routine = [](const auto&) {
    const GpuOwner owner(by_ipc);
    const Region local = owner.worker.expose(gpu_pattern(page_count * page_size, 1));
    standin("copies_pause", 1);
    auto putting = owner.remote.put_batch(local, pages_with_stride(2 * page_size));
    for (std::uint64_t copies = 0; copies < 500;) copies += standin("copies").value_or(0);
    standin("copies_pause", 0);
    ok(putting.wait());
    check_pages(owner, local, 2 * page_size);
  };
  for (const char* driver : {"STANDIN_CUDA=driver_12_0", "STANDIN_CUDA=driver_12_8"}) {
    const Outcome outcome = run(command_for(routine), {driver});
    CHECK_MESSAGE(outcome.status == 0, driver, outcome.output);
  }
}

TEST_CASE("ranges of a batch that overlap are written in their order") {
  const GpuOwner owner(each_gpu_path());
  const Region local = owner.worker.expose(gpu_pattern(4 * page_size, 1));
  const std::array ranges{Transfer{page_size, 0, page_size}, Transfer{3 * page_size, 0, page_size},
                          Transfer{0, 0, page_size}};
  ok(owner.remote.put_batch(local, ranges));
  const Buffer there = owner.contents(0);
  CHECK(has_pattern(there.bytes().first(page_size), page_size, 1));
}

TEST_CASE("64 puts are in flight together and each signal follows its data") {
  const GpuOwner owner(by_ipc);
  std::vector<Buffer> data;
  data.reserve(64);
  for (std::uint64_t seed = 0; seed < 64; ++seed) data.push_back(gpu_pattern(64 * kib, seed));
  standin("copies");
  const bool pauses = standin("copies_pause", 1).has_value();
  std::vector<Future<void, SendError<Buffer>>> puts;
  puts.reserve(data.size());
  for (Buffer& each : data)
    puts.push_back(owner.remote.put(puts.size() * 128 * kib, std::move(each), Signal{counter_at}));
  for (std::uint64_t copies = 0; pauses && copies < 64;) copies += standin("copies").value_or(0);
  standin("copies_pause", 0);
  const Buffer there = owner.contents(64);
  for (std::uint64_t seed = 0; seed < 64; ++seed) {
    ok(puts[seed].wait());
    CHECK(has_pattern(there.bytes().subspan(seed * 128 * kib, 64 * kib), 64 * kib, seed));
  }
}

TEST_CASE("a KV cache with a tensor for each layer moves in one batch") {
  constexpr std::size_t layers = 32;
  constexpr std::size_t layer_size = 16 * page_size;
  const Pair pair(by_ipc, [](Side& side) {
    std::vector<Region> cache;
    for (std::size_t layer = 0; layer < layers; ++layer) {
      cache.push_back(side.worker.expose(ok(ok(Buffer::allocate(layer_size)).copy_to(gpu()))));
      ok(side.peer().send_value("key", ok(cache.back().grant(Rights::read_write))));
    }
    ok(cache.back().wait_until(0, 1));
    Buffer page = ok(Buffer::allocate(page_size));
    for (std::size_t layer = 0; layer < layers; ++layer) {
      ok(cache[layer].read(9 * page_size, page.bytes()));
      CHECK(has_pattern(page.bytes(), page_size, layer));
    }
    side.tell();
    idle(side);
  });
  const std::array pages{Transfer{0, 9 * page_size, page_size},
                         Transfer{5 * page_size, 3 * page_size, page_size}};
  std::deque<RemoteRegion> remote;
  std::deque<Region> local;
  std::vector<BatchEntry> entries;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    remote.push_back(ok(pair.peer().open(ok(pair.peer().recv_value<RegionKey>("key")))));
    local.push_back(pair.worker.expose(gpu_pattern(layer_size, layer)));
    entries.push_back({&remote.back(), &local.back(), pages});
  }
  standin("copy_calls");
  ok(put_batch(entries, Signal{0}));
  CHECK_COUNT("copy_calls", == 1);
  pair.hear();
}

TEST_CASE("a batch of 70000 entries moves within the deadline") {
  constexpr std::size_t count = 70'000;
  constexpr std::size_t size = 16;
  const GpuOwner owner(by_ipc);
  const Region local = owner.worker.expose(gpu_pattern(count * size, 1));
  std::vector<Transfer> ranges(count);
  std::vector<BatchEntry> entries(count);
  for (std::size_t index = 0; index < count; ++index) {
    ranges[index] = {index * size, index * size, size};
    entries[index] = {&owner.remote, &local, {&ranges[index], 1}};
  }
  ok(put_batch(entries, Signal{counter_at}));
  const Buffer there = owner.contents(1);
  CHECK(has_pattern(there.bytes().first(count * size), count * size, 1));
}

TEST_CASE("with early release a whole allocation stays open after its buffer has gone") {
  const Pair pair({{"transports", "shm"}, {"cuda_ipc_early_release", "on"}}, [](Side& side) {
    standin("frees_open_memory", 1);
    {
      const Segment segment(2 * mib);
      for (std::uint64_t seed = 0; seed < 10; ++seed) {
        ok(side.peer().send_sync(1, filled(segment.view(0, 2 * mib), seed)));
        while (segment.views() > 0) std::this_thread::yield();
      }
    }
    idle(side);
  });
  standin("opens");
  for (std::uint64_t seed = 0; seed < 10; ++seed)
    CHECK(holds_pattern(ok(pair.peer().recv(1, default_allocator, gpu())).data, 2 * mib, seed));
  CHECK_COUNT("opens", == 1);
  while (ok(pair.peer().describe()).gpu.open_handles > 0) ok(pair.worker.sleep(10ms));
}

TEST_CASE("the GPU frames of a message are copied together") {
  const Pair pair(by_ipc, [](Side& side) {
    side.hear();
    std::vector<Buffer> frames;
    frames.reserve(40);
    for (std::uint64_t seed = 0; seed < 40; ++seed)
      frames.push_back(gpu_pattern(20 * kib + seed, seed));
    ok(side.peer().send_frames(1, std::move(frames)));
    idle(side);
  });
  pair.worker.set_allocator(default_allocator, gpu());
  auto receiving = pair.peer().recv_frames(1);
  standin("copy_calls");
  pair.tell();
  const Frames message = ok(receiving.wait());
  // The table of frames comes and goes in calls of its own.
  CHECK_COUNT("copy_calls", <= 4);
  for (std::uint64_t seed = 0; seed < 40; ++seed)
    CHECK(holds_pattern(message.frames.at(seed), 20 * kib + seed, seed));
}

TEST_CASE("a copy between two GPUs does not pass through the host and reaches any memory") {
  if (devices().size() < 3) return skip("it needs two GPUs");
  const Node node;
  standin("copies_through_host");
  CHECK(holds_pattern(ok(gpu_pattern(mib, 1).copy_to(devices()[2])), mib, 1));
  CHECK_COUNT("copies_through_host", == 0);
  for (const Allocated how : {Allocated::by_vmm, Allocated::from_pool}) {
    const Segment first(2 * mib, how, 0);
    const Segment second(2 * mib, how, 1);
    const Bytes source = filled(first.view(0, mib), 2).freeze();
    CHECK(holds_pattern(ok(source.copy_to(devices()[2])), mib, 2));
    CHECK(holds_pattern(ok(node.worker.copy(source, second.view(0, mib))), mib, 2));
  }
}

TEST_CASE(
    "a worker neither copies pinned memory to pinned memory by the GPU nor creates a context") {
  const Pair pair(each_gpu_path(), [](Side& side) {
    side.worker.set_allocator(default_allocator, gpu());
    CHECK(ok(side.peer().am_recv(1)).data.device() == gpu());
    side.tell();
    idle(side);
  });
  const GatedStream stream(false);
  const auto pinned = [&stream](std::uint64_t seed) {
    return filled(ok(Buffer::allocate(3 * mib, gpu(), MemoryKind::pinned)), seed)
        .after(stream.get());
  };
  CHECK(holds_pattern(ok(pair.worker.copy(pinned(1).freeze(), pinned(2))), 3 * mib, 1));
  ok(pair.peer().am_send(1, gpu_pattern(mib)));
  pair.hear();
}

}  // namespace ferry::testing
