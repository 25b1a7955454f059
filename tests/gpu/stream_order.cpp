// Memory is not read, written or reused while the application's work on it is unfinished.

#include <ferry/dlpack.hpp>

#include "tests/gpu/cuda.hpp"
#include "tests/support/dlpack_1.hpp"

namespace ferry::testing {
namespace {

Tensor tensor_of(Buffer bytes) {
  const auto size = static_cast<std::int64_t>(bytes.size());
  return ok(Tensor::wrap(ElementType::uint8, {size}, std::move(bytes)));
}

/// Whether the pool gives out the block at `address` for a new buffer of that size.
bool is_reused(const void* address, std::size_t size) {
  const Buffer next = ok(Buffer::allocate(size, gpu()));
  return next.data() == address;
}

}  // namespace

TEST_CASE("an exported tensor is not reused while its consumer's kernels are queued") {
  DLManagedTensor* managed = to_dlpack(tensor_of(gpu_pattern(3 * mib, 1)));
  const void* address = managed->dl_tensor.data;
  Buffer result = gpu_pattern(3 * mib);
  std::optional spare(gpu_pattern(3 * mib));
  spare.reset();
  GatedStream consumer;
  consumer.copy(result.data(), address, 3 * mib);
  managed->deleter(managed);
  CHECK_FALSE(is_reused(address, 3 * mib));
  consumer.finish();
  CHECK(holds_pattern(result, 3 * mib, 1));
}

TEST_CASE("the default stream waits for the work that an exported tensor was behind") {
  const Buffer source = gpu_pattern(mib, 2);
  Buffer data = gpu_pattern(mib, 1);
  Buffer result = gpu_pattern(mib);
  GatedStream producer;
  producer.copy(data.data(), source.data(), mib);
  DLManagedTensor* managed = to_dlpack(tensor_of(std::move(data).after(producer.get())));
  const InContext current;
  CUDA(cuMemcpyAsync, address_of(result.data()), address_of(managed->dl_tensor.data), mib, nullptr);
  static_cast<void>(await_gpu_releases(1ms));
  CHECK(holds_pattern(result, mib, 0));
  producer.open();
  CUDA(cuStreamSynchronize, nullptr);
  CHECK(holds_pattern(result, mib, 2));
  managed->deleter(managed);
}

TEST_CASE("a tensor that is exported for a stream is in order with that stream both ways") {
  const Buffer source = gpu_pattern(3 * mib, 2);
  Buffer data = gpu_pattern(3 * mib, 1);
  Buffer result = gpu_pattern(3 * mib);
  const void* address = data.data();
  GatedStream consumer(false);
  GatedStream producer;
  producer.copy(data.data(), source.data(), 3 * mib);
  DLManagedTensorVersioned* managed =
      to_dlpack_versioned(tensor_of(std::move(data).after(producer.get())), consumer.get());
  consumer.copy(result.data(), address, 3 * mib);
  managed->deleter(managed);
  CHECK_FALSE(is_reused(address, 3 * mib));
  producer.open();
  consumer.finish();
  CHECK(holds_pattern(result, 3 * mib, 2));
  ok(await_gpu_releases(20s));
  CHECK(is_reused(address, 3 * mib));
}

TEST_CASE("a read-only tensor on a GPU is copied in its stream") {
  const Freed freed;
  const Buffer source = gpu_pattern(mib, 2);
  DLManagedTensorVersioned* managed =
      to_dlpack_versioned(tensor_of(own_gpu_pattern(mib, 1, freed.callback())));
  managed->flags = 1;
  void* original = managed->dl_tensor.data;
  GatedStream producer;
  producer.copy(original, source.data(), mib);
  Tensor copy = ok(from_dlpack(managed, producer.get()));
  CHECK((copy.data() != original && !freed.yet()));
  producer.open();
  CHECK(holds_pattern(copy.buffer(), mib, 2));
  freed.await();
}

TEST_CASE("a pinned tensor from DLPack waits for its stream") {
  const Node node;
  const Loopback ends(node.worker);
  const Buffer source = gpu_pattern(mib, 2);
  DLManagedTensor* managed =
      to_dlpack(tensor_of(filled(ok(Buffer::allocate(mib, gpu(), MemoryKind::pinned)), 1)));
  managed->dl_tensor.device.device_type = kDLCUDAHost;
  GatedStream producer;
  producer.copy(managed->dl_tensor.data, source.data(), mib);
  auto sending = ends.client.send_tensor(1, ok(from_dlpack(managed)).after(producer.get()));
  fails(ends.server.recv_tensor(1).timeout(20ms), Errc::timed_out);
  producer.open();
  const Tensor arrived = ok(ends.server.recv_tensor(1));
  CHECK(holds_pattern(arrived.buffer(), mib, 2));
}

TEST_CASE("no path writes an allocator's memory ahead of the stream that it was given") {
  const Pair pair(each_gpu_path(), echo_through_gpu);
  Buffer reused = gpu_pattern(mib, 1);
  Buffer read_earlier = gpu_pattern(mib);
  GatedStream earlier_user;
  earlier_user.copy(read_earlier.data(), reused.data(), mib);
  // As a stream-ordered pool does with a block that was freed in another stream.
  const auto reuse = [&](const Allocation& wanted) -> Result<Buffer> {
    const InContext current;
    CUevent freed = nullptr;
    CUDA(cuEventCreate, &freed, 0U);
    CUDA(cuEventRecord, freed, earlier_user.get());
    CUDA(cuStreamWaitEvent, wanted.stream, freed, 0U);
    CUDA(cuEventDestroy, freed);
    return std::move(reused);
  };
  auto receiving = pair.peer().recv(1, reuse, gpu());
  ok(pair.peer().send(1, pattern(mib, 2)));
  // Another payload passes it.
  ok(pair.peer().send(2, pattern(mib, 3)));
  CHECK(holds_pattern(ok(pair.peer().recv_exact(2, gpu_pattern(mib)).timeout(20s)).buffer, mib, 3));
  CHECK_FALSE(receiving.ready());
  earlier_user.finish();
  CHECK(holds_pattern(ok(receiving.wait()).data, mib, 2));
  CHECK(holds_pattern(read_earlier, mib, 1));
}

TEST_CASE("an event that cannot be asked about has not passed") {
  if (lacks_standin()) return;
  const Node node({{"log_level", "off"}});
  const Buffer source = gpu_pattern(3 * mib, 2);
  Buffer data = gpu_pattern(3 * mib, 1);
  void* address = data.data();
  GatedStream producer;
  producer.copy(address, source.data(), 3 * mib);
  Bytes bytes = std::move(data).after(producer.get()).freeze();
  standin("queries_fail", 1);
  fails(node.worker.copy(bytes, ok(Buffer::allocate(3 * mib))), Errc::system);
  SUBCASE("for the next use") {
    standin("queries_fail", 0);
    auto copying = node.worker.copy(bytes, ok(Buffer::allocate(3 * mib)));
    ok(node.worker.sleep(20ms));
    producer.open();
    CHECK(holds_pattern(ok(copying.wait()), 3 * mib, 2));
  }
  SUBCASE("for the pool") {
    std::optional spare(ok(Buffer::allocate(3 * mib, gpu())));
    spare.reset();
    bytes = {};
    CHECK_FALSE(is_reused(address, 3 * mib));
    standin("queries_fail", 0);
  }
}

TEST_CASE("a copy whose end cannot be observed keeps its memory until it is over") {
  if (lacks_standin()) return;
  standin("workers_may_wait", 1);
  const Node node({{"log_level", "off"}});
  for (const char* fault : {"records_fail", "queries_fail"}) {
    const Bytes source = gpu_pattern(mib, 1).freeze();
    Buffer target = gpu_pattern(mib, 2);
    standin("copies_pause", 1);
    standin("copy_calls");
    standin(fault, 1);
    auto copying = node.worker.copy(source, std::move(target));
    while (standin("copy_calls") == 0) std::this_thread::yield();
    ok(Node().worker.sleep(20ms));
    CHECK_FALSE(copying.ready());
    standin("copies_pause", 0);
    CHECK_FALSE(copying.wait().ok());
    standin(fault, 0);
  }
}

TEST_CASE("transfers leave another thread's graph capture alone") {
  const Pair pair(each_gpu_path(), echo_through_gpu);
  Buffer first = gpu_pattern(3 * mib, 1);
  Buffer second = gpu_pattern(mib);
  const GatedStream stream(false);
  const InContext current;
  CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  ok(pair.peer().send(1, std::move(first)));
  const Message back = ok(pair.peer().recv(1, default_allocator, gpu()));
  // Captured work does not run, so nothing can wait for it.
  check_mentions(
      fails(pair.peer().send(1, std::move(second).after(stream.get())), Errc::invalid_argument),
      "captur");
  fails(hold_stream(gpu(), stream.get(), pair.peer().recv(2)), Errc::invalid_argument);
  CUgraph graph = nullptr;
  CUDA(cuStreamEndCapture, stream.get(), &graph);
  CHECK(holds_pattern(back.data, 3 * mib, 1));
}

}  // namespace ferry::testing
