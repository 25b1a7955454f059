#include "tests/gpu/cuda.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Tensor tensor_on(Device device) {
  return ok(ok(Tensor::wrap(ElementType::int32, {100, 250}, pattern(100'000))).copy_to(device));
}

void check_tensor(const Tensor& tensor, Device device) {
  CHECK((tensor.device() == device && tensor.type() == ElementType::int32 &&
         tensor.shape() == Shape{100, 250}));
  CHECK(holds_pattern(tensor.buffer(), 100'000));
}

}  // namespace

TEST_CASE("a tensor sent from one device is received on another") {
  const Pair pair(each_gpu_path(), [](Side& side) {
    for (const Device from : devices()) {
      for (std::size_t count = 0; count <= devices().size(); ++count)
        ok(side.peer().send_tensor("t", tensor_on(from)));
    }
  });
  pair.worker.set_allocator(default_allocator, gpu());
  for (const Device from : devices()) {
    fails(pair.peer().recv_tensor("t", ElementType::float32, gpu()), Errc::wrong_type);
    for (const Device to : devices())
      check_tensor(ok(pair.peer().recv_tensor("t", ElementType::int32, to)), to);
    check_tensor(ok(pair.worker.recv_tensor("t")), from == Device() ? from : gpu());
  }
}

TEST_CASE("copies between all devices work blocking and asynchronous") {
  const Node node;
  for (const Device from : devices()) {
    for (const Device to : devices()) {
      check_tensor(ok(tensor_on(from).copy_to(to)), to);
      const std::size_t size = 20 * mib + 1;
      const Buffer copy = ok(node.worker.copy(ok(pattern(size).copy_to(from)).freeze(),
                                              ok(Buffer::allocate(size, to))));
      CHECK((copy.device() == to && holds_pattern(copy, size)));
    }
  }
}

TEST_CASE("an asynchronous failure on a device surfaces when it is awaited and later copies work") {
  const Node node;
  Bytes source = gpu_pattern(8).freeze();
  Buffer held = gpu_pattern(8);
  auto failing = node.worker.copy(source, gpu_pattern(4));
  auto later = node.worker.copy(source, gpu_pattern(8, 1));
  CHECK(fails(failing.wait(), Errc::truncated).buffer.device() == gpu());
  CHECK(holds_pattern(ok(later.wait()), 8));
  const GatedStream stream;
  fails(node.worker.copy(source, std::move(held).after(stream.get())).timeout(5ms),
        Errc::timed_out);
}

TEST_CASE("a GPU has its names and is listed") {
  for (const char* name : {"cuda", "cuda:0", "GPU:0", " /device:GPU:0 "})
    CHECK(ok(Device::named(name)) == devices().at(1));
  CHECK(gpu_pattern(1).device().name() == "cuda:0");
  check_mentions(fails(Device::named("cuda:99"), Errc::not_found), "cpu, cuda:0");
}

}  // namespace ferry::testing
