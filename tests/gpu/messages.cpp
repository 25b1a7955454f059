#include "tests/gpu/cuda.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

constexpr std::array kinds{MemoryKind::host, MemoryKind::device, MemoryKind::pinned,
                           MemoryKind::managed};

Buffer memory_of(MemoryKind kind, std::size_t size) {
  return ok(Buffer::allocate(size, kind == MemoryKind::host ? Device() : gpu(), kind));
}

/// Sends the kind and the size that it is asked for, with that size as its seed.
void send_as_asked(Side& side) {
  while (const auto asked = side.peer().recv_value<std::array<std::size_t, 2>>("ask").wait()) {
    const auto kind = static_cast<MemoryKind>((*asked)[0]);
    const std::size_t size = (*asked)[1];
    side.peer()
        .send(1,
              kind == MemoryKind::host ? pattern(size, size) : filled(memory_of(kind, size), size))
        .detach();
    ok(side.peer().flush());
    side.tell();
  }
}

void ask_for(const Pair& pair, MemoryKind kind, std::size_t size) {
  ok(pair.peer().send_value("ask", std::array{static_cast<std::size_t>(kind), size}));
  pair.hear();
}

}  // namespace

TEST_CASE("the receiver gets the kind of memory that it asks for at every size and early or late") {
  const Pair pair(each_gpu_path(), send_as_asked);
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 40 * kib, 5 * mib + 3}) {
    for (const MemoryKind from : kinds) {
      for (const MemoryKind to : kinds) {
        CAPTURE(size);
        CAPTURE(from);
        CAPTURE(to);
        auto early = pair.peer().recv_exact(1, memory_of(to, size));
        ask_for(pair, from, size);
        const Filled first = ok(early.wait());
        CHECK((first.buffer.kind() == to && holds_pattern(first.buffer, size, size)));
        ask_for(pair, from, size);
        const Message late = ok(pair.peer().recv(
            1, [to](const Allocation& wanted) { return memory_of(to, wanted.size); }));
        CHECK((late.data.kind() == to && holds_pattern(late.data, size, size)));
      }
    }
  }
}

TEST_CASE("a receive into GPU memory that is dropped or too small loses nothing") {
  const Pair pair(each_gpu_path(), send_as_asked);
  for (const std::size_t size : {std::size_t{100}, 9 * mib}) {
    {
      const auto finished = pair.peer().recv_into(1, memory_of(MemoryKind::device, size));
      ask_for(pair, MemoryKind::device, size);
      REQUIRE(finished.ready());
    }
    static_cast<void>(pair.peer().recv_into(1, memory_of(MemoryKind::device, size)));
    CHECK(has_pattern(ok(pair.peer().recv(1)), size, size));

    ok(pair.peer().send_value("ask",
                              std::array{static_cast<std::size_t>(MemoryKind::device), size}));
    static_cast<void>(ok(pair.peer().probe(1)).recv_into(memory_of(MemoryKind::device, size)));
    CHECK(holds_pattern(ok(pair.peer().recv_exact(1, memory_of(MemoryKind::device, size))).buffer,
                        size, size));
    pair.hear();

    auto small = pair.peer().recv_into(1, memory_of(MemoryKind::device, 10));
    ask_for(pair, MemoryKind::device, size);
    CHECK(fails(small.wait(), Errc::truncated).buffer.device() == gpu());
  }
}

TEST_CASE("a send waits for its stream and holds up nothing else") {
  const Pair pair(each_gpu_path(), echo_through_gpu);
  for (const MemoryKind kind : {MemoryKind::device, MemoryKind::pinned}) {
    for (const std::size_t size : {std::size_t{8}, 3 * mib}) {
      const Buffer result = gpu_pattern(size, 2);
      Buffer buffer = filled(memory_of(kind, size), 1);
      Buffer other = gpu_pattern(100);
      GatedStream stream;
      stream.copy(buffer.data(), result.data(), size);
      auto sending = pair.peer().send(1, std::move(buffer).after(stream.get()));
      ok(pair.worker.copy(std::move(other).freeze(), memory_of(MemoryKind::host, 100)));
      fails(pair.peer().recv(1).timeout(10ms), Errc::timed_out);
      CHECK_FALSE(sending.ready());
      stream.open();
      CHECK(has_pattern(ok(pair.peer().recv(1)), size, 2));
    }
  }
}

TEST_CASE("a send that waits for its stream is passed by others and can be cancelled") {
  const Node node(each_gpu_path());
  const Loopback ends(node.worker);
  Buffer stuck = own_gpu_pattern(mib, 1);
  Buffer free = gpu_pattern(mib, 2);
  auto first = ends.server.recv_exact(1, memory_of(MemoryKind::device, mib));
  auto second = ends.server.recv_exact(2, memory_of(MemoryKind::device, mib));
  GatedStream stream;
  auto sending = ends.client.send(1, std::move(stuck).after(stream.get()));
  ok(ends.client.send(2, std::move(free)));
  const Filled passed = ok(second.wait());
  sending.cancel();
  Buffer back = fails(sending.wait(), Errc::cancelled).buffer;
  ok(ends.client.send(1, pattern(mib, 3)));
  const Filled replacement = ok(first.wait());
  stream.finish();
  CHECK((holds_pattern(passed.buffer, mib, 2) && holds_pattern(replacement.buffer, mib, 3)));
  ok(back.release<OwnDeviceMemory>());
}

TEST_CASE("a receive waits for its buffer's stream and a stream can wait for a receive") {
  const Pair pair(each_gpu_path(), echo_through_gpu);
  Buffer target = gpu_pattern(mib, 1);
  Buffer before = memory_of(MemoryKind::device, mib);
  Buffer after = memory_of(MemoryKind::device, mib);
  const void* address = target.data();
  GatedStream consumer(false);
  GatedStream reader;
  reader.copy(before.data(), address, mib);
  auto receiving = pair.peer().recv_exact(1, std::move(target).after(reader.get())).timeout(60s);
  ok(hold_stream(gpu(), consumer.get(), receiving));
  consumer.copy(after.data(), address, mib);
  ok(pair.peer().send(1, pattern(mib, 2)));
  ok(pair.worker.sleep(20ms));
  CHECK_FALSE(receiving.ready());
  reader.open();
  consumer.finish();
  CHECK((holds_pattern(before, mib, 1) && holds_pattern(after, mib, 2)));
  ok(receiving.wait());

  auto never = pair.peer().recv(2).timeout(5ms);
  ok(hold_stream(gpu(), consumer.get(), never));
  consumer.finish();
  fails(never.wait(), Errc::timed_out);
}

TEST_CASE("an allocator is given the size and the device and a stream for stream-ordered memory") {
  const Pair pair(each_gpu_path(), echo_through_gpu);
  const auto in_stream = [](const Allocation& wanted) {
    CHECK((wanted.size == mib && wanted.device == gpu() && wanted.stream != nullptr));
    const InContext current;
    CUdeviceptr address = 0;
    CUDA(cuMemAllocAsync, &address, wanted.size, wanted.stream);
    return unsafe::borrow_cuda(std::bit_cast<void*>(address), wanted.size, [address] {
      const InContext freeing;
      CUDA(cuMemFree, address);
    });
  };
  ok(pair.peer().send(1, gpu_pattern(mib)));
  Message message = ok(pair.peer().recv(1, in_stream, gpu()));
  ok(pair.peer().send(1, std::move(message.data)));
  if (uses_ipc(pair.options))
    check_mentions(ok(pair.peer().describe()).gpu.why_staged, "no IPC handle");
  CHECK(has_pattern(ok(pair.peer().recv(1)), mib));
}

TEST_CASE("handlers and calls and streams take GPU memory") {
  Pair pair(each_gpu_path(), [](Side& side) {
    side.worker.set_allocator(default_allocator, gpu());
    side.worker.on_am("echo", [](ActiveMessage request) -> Result<Buffer> {
      if (request.data.device().name() != request.header.text())
        return Error(Errc::wrong_type, "it is elsewhere");
      return std::move(request.data);
    });
    side.tell();
    const Buffer read = ok(side.peer().stream().read_exact(ok(Buffer::allocate(mib))));
    CHECK(has_pattern(read.bytes(), mib));
    side.tell();
    idle(side);
  });
  pair.hear();
  for (const std::size_t size : {std::size_t{0}, std::size_t{10}, mib}) {
    const Buffer reply = ok(pair.peer().call("echo", gpu_pattern(size), {.header = "cuda:0"}));
    CHECK(has_pattern(reply.bytes(), size));
    ok(pair.peer().call("echo", pattern(size), {.header = "cpu"}));
  }
  ok(pair.peer().stream().write(gpu_pattern(mib)));
  pair.hear();
  fails(pair.peer().stream().read_some(gpu_pattern(8)), Errc::unsupported);
}

TEST_CASE("a method's value may hold GPU memory once") {
  using Pages = std::vector<Bytes>;
  const Method<Pages, StreamOf<Bytes>> each_page("each page");
  const Node node(each_gpu_path());
  const Loopback ends(node.worker);
  node.worker.set_allocator(default_allocator, gpu());
  node.worker.serve(each_page, [](Pages pages, Writer<Bytes> out) -> Task<Result<void>> {
    CHECK(pages.back().device() == gpu());
    for (const Bytes& page : pages) FERRY_CO_TRY(co_await out.write(page));
    co_return {};
  });
  const Bytes on_gpu = gpu_pattern(mib).freeze();
  auto pages = ends.client.call(each_page, {pattern(10).freeze(), on_gpu});
  for (const std::size_t size : {std::size_t{10}, mib}) {
    const Bytes page = ok(pages.next());
    CHECK(has_pattern(page.bytes(), size));
  }
  fails(pages.next(), Errc::end_of_stream);
  fails(ends.client.call(each_page, {on_gpu, on_gpu}).next(), Errc::invalid_argument);
}

TEST_CASE("frames from a GPU arrive on the host without an allocator and can be put back") {
  const Node node(each_gpu_path());
  const Loopback ends(node.worker);
  for (const bool on_gpu : {true, false}) {
    std::vector<Buffer> frames;
    frames.push_back(gpu_pattern(mib + 1, 1));
    frames.push_back(pattern(3, 2));
    node.worker.set_allocator(default_allocator, gpu());
    {
      const auto dropped = ends.server.recv_frames(1);
      ok(ends.client.send_frames(1, std::move(frames)));
      while (!dropped.ready()) std::this_thread::yield();
    }
    if (!on_gpu) node.worker.set_allocator({}, gpu());
    const Frames message = ok(ends.server.recv_frames(1));
    CHECK(message.frames.at(0).device() == (on_gpu ? gpu() : Device()));
    CHECK((holds_pattern(message.frames[0], mib + 1, 1) &&
           has_pattern(message.frames.at(1).bytes(), 3, 2)));
  }
}

TEST_CASE("a message that has all arrived survives an abort right behind it") {
  const Options options = each_gpu_path({{"log_level", "off"}});
  for (int round = 0; round < 5; ++round) {
    const Pair pair(options, [](Side& side) {
      side.hear();
      ok(side.peer().send_sync(1, gpu_pattern(64 * kib)));
      side.take_peer().abort();
    });
    auto receiving = pair.peer().recv_exact(1, memory_of(MemoryKind::device, 64 * kib));
    pair.tell();
    CHECK(holds_pattern(ok(receiving.wait()).buffer, 64 * kib));
  }
}

TEST_CASE("a stream holds back only the part of an allocation that was named") {
  const Node node(each_gpu_path());
  const Loopback ends(node.worker);
  Buffer front = gpu_pattern(2 * mib);
  Buffer back = ok(front.split(mib));
  const GatedStream stream;
  back = std::move(back).after(stream.get());
  auto receiving = ends.server.recv_exact(1, std::move(front));
  ok(ends.client.send(1, pattern(mib, 1)));
  CHECK(holds_pattern(ok(receiving.wait()).buffer, mib, 1));
}

}  // namespace ferry::testing
