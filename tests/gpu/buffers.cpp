#include <csignal>
#include <ferry/dlpack.hpp>

#include "tests/gpu/cuda.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("each kind of memory says where it lives and only device memory has no host view") {
  for (const MemoryKind kind : {MemoryKind::device, MemoryKind::pinned, MemoryKind::managed}) {
    for (const std::size_t size : {std::size_t{0}, std::size_t{8}}) {
      const Buffer buffer = filled(ok(Buffer::allocate(size, gpu(), kind)));
      CHECK((buffer.kind() == kind &&
             buffer.device() == (kind == MemoryKind::pinned ? Device() : gpu())));
      CHECK(holds_pattern(buffer, size));
      if (kind != MemoryKind::device) CHECK(has_pattern(buffer.bytes(), size));
    }
  }
  const Buffer buffer = gpu_pattern(8);
  check_mentions(fails(buffer.as<std::uint64_t>(), Errc::wrong_type), "cuda:0");
  fails(buffer.view<char>(), Errc::wrong_type);
  fails(Buffer::allocate(8, Device(), MemoryKind::device), Errc::invalid_argument);
  check_mentions(fails(Buffer::allocate(std::size_t{1} << 42, gpu()), Errc::out_of_memory), "CUDA");
  const Outcome outcome = run(command_for([](const auto&) {
    const Buffer on_gpu = gpu_pattern(8);
    static_cast<void>(on_gpu.bytes());
  }));
  CHECK(outcome.status == 128 + SIGABRT);
  check_mentions(outcome.output, "no host view");
}

TEST_CASE("the pool gives a block again and frees what is past its limit") {
  const auto is_allocated = [](const void* pointer) {
    unsigned type = 0;
    auto key = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* value = &type;
    CUDA(cuPointerGetAttributes, 1U, &key, &value, address_of(pointer));
    return type != 0;
  };
  const auto allocate_and_drop = [](std::size_t size) {
    const Buffer buffer = ok(Buffer::allocate(size, gpu()));
    return buffer.data();
  };
  set_gpu_pool_limit(0);
  set_gpu_pool_limit(10 * mib);
  const void* kept = allocate_and_drop(4 * mib);
  CHECK(allocate_and_drop(4 * mib - 100) == kept);
  for (const void* large = allocate_and_drop(11 * mib); is_allocated(large);)
    std::this_thread::yield();
  CHECK(is_allocated(kept));
  allocate_and_drop(8 * mib);
  while (is_allocated(kept)) std::this_thread::yield();
  set_gpu_pool_limit(1024 * mib);
}

TEST_CASE("the application's allocation is adopted and given back or freed behind its stream") {
  Buffer buffer = own_gpu_pattern(1000);
  const void* address = buffer.data();
  CHECK(ok(buffer.release<OwnDeviceMemory>()).span().data() == address);

  std::array<char, 8> on_host{};
  fails(unsafe::borrow_cuda(on_host.data(), on_host.size(), [] { FAIL("it was not taken"); }),
        Errc::invalid_argument);

  const Freed freed;
  const Buffer source = gpu_pattern(1000, 1);
  buffer = own_gpu_pattern(1000, 0, freed.callback());
  GatedStream stream;
  stream.copy(buffer.data(), source.data(), 1000);
  buffer = std::move(buffer).after(stream.get());
  buffer = {};
  fails(await_gpu_releases(5ms), Errc::timed_out);
  CHECK_FALSE(freed.yet());
  stream.open();
  ok(await_gpu_releases(60s));
  CHECK(freed.yet());
}

TEST_CASE("a buffer is used in its own context and the caller's is left alone") {
  const Routine routine = [](const auto&) {
    CUcontext own = nullptr;
    CUcontext current = nullptr;
    call_cuda<CUresult(CUcontext*, unsigned, CUdevice)>("cuCtxCreate_v2", &own, 0U, 0);
    CUdeviceptr address = 0;
    CUDA(cuMemAlloc, &address, mib);
    const Node node({}, true);
    const Loopback ends(node.worker);
    auto receiving = ends.server.recv_exact(
        1, ok(unsafe::borrow_cuda(std::bit_cast<void*>(address), mib, [] {})).after(nullptr));
    ok(ends.client.send(1, gpu_pattern(mib)));
    CHECK(holds_pattern(ok(receiving.wait()).buffer, mib));
    CUDA(cuCtxGetCurrent, &current);
    CHECK(current == own);
    std::thread([] {
      CUcontext none = nullptr;
      CHECK(holds_pattern(ok(pattern(9).copy_to(gpu())), 9));
      CUDA(cuCtxGetCurrent, &none);
      CHECK(none == nullptr);
    }).join();
  };
  const Outcome outcome = run(command_for(routine));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

TEST_CASE("a host-only program creates no context whatever its peer sends") {
  Pair pair(each_gpu_path(), [](Side& side) {
    CHECK(has_pattern(ok(side.peer().recv(1)), mib));
    CHECK(ok(side.peer().am_recv(2)).data.device() == Device());
    CHECK(ok(side.peer().recv_tensor(3)).device() == Device());
    const Buffer got =
        ok(ok(side.peer().open(ok(side.peer().recv_value<RegionKey>(4)))).get(0, mib));
    CHECK(has_pattern(got.bytes(), mib));
    CHECK(::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr);
    unsigned flags = 0;
    int active = 1;
    CUDA(cuDevicePrimaryCtxGetState, gpu().index(), &flags, &active);
    CHECK(active == 0);
  });
  ok(pair.peer().send(1, gpu_pattern(mib)));
  ok(pair.peer().am_send(2, gpu_pattern(5)));
  ok(pair.peer().send_tensor(3, ok(Tensor::wrap(ElementType::uint8, {7}, gpu_pattern(7)))));
  const Region region = pair.worker.expose(gpu_pattern(mib));
  ok(pair.peer().send_value(4, ok(region.grant(Rights::read))));
  pair.finish();
}

TEST_CASE("a tensor on a GPU goes through DLPack without a copy") {
  Tensor tensor = ok(Tensor::wrap(ElementType::int32, {4, 8}, gpu_pattern(128)));
  const void* address = tensor.data();
  fails(tensor.view<std::int32_t>(), Errc::wrong_type);
  DLManagedTensor* managed = to_dlpack(std::move(tensor));
  CHECK((managed->dl_tensor.device.device_type == kDLCUDA && managed->dl_tensor.data == address));
  std::swap(managed->dl_tensor.strides[0], managed->dl_tensor.strides[1]);
  check_mentions(fails(from_dlpack(managed), Errc::unsupported), "dense");
  std::swap(managed->dl_tensor.strides[0], managed->dl_tensor.strides[1]);
  Tensor back = ok(from_dlpack(managed));
  CHECK((back.data() == address && back.device() == gpu() && holds_pattern(back.buffer(), 128)));
}

TEST_CASE("copies and messages cross from one GPU to another") {
  if (devices().size() < 3) return skip("it needs two GPUs");
  const Device second = devices()[2];
  const Buffer copy = ok(gpu_pattern(mib).copy_to(second));
  CHECK((copy.device() == second && holds_pattern(copy, mib)));
  const Pair pair(each_gpu_path(), echo_through_gpu);
  ok(pair.peer().send(1, ok(copy.copy_to(second))));
  const Message back = ok(pair.peer().recv(1, default_allocator, second));
  CHECK((back.data.device() == second && holds_pattern(back.data, mib)));
}

}  // namespace ferry::testing
