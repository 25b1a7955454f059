#include <ferry/actor.hpp>

#include "tests/gpu/cuda.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("buffers and tensors on a GPU travel inside actor messages") {
  const Pair pair(each_gpu_path(), [](Side& side) {
    side.worker.set_allocator(default_allocator, gpu());
    const auto mirror = [](caf::event_based_actor*, int) -> caf::behavior {
      return {[](const Bytes& bytes, const TensorCell& cell) {
        return caf::make_message(bytes, cell, bytes.device().name());
      }};
    };
    ok(publish(side.context, "mirror", ok(spawn(side.worker, mirror, 0))));
    idle(side);
  });
  pair.worker.set_allocator(default_allocator, gpu());
  const caf::actor mirror = ok(watch(pair.peer(), "mirror"));
  const TensorCell sent(ok(Tensor::wrap(ElementType::float32, {256, 1024}, gpu_pattern(mib, 2))));
  const auto answer =
      ok(request<caf::message>(pair.worker, mirror, gpu_pattern(mib, 1).freeze(), sent));
  REQUIRE((answer.match_elements<Bytes, TensorCell, std::string>()));
  const Tensor tensor = answer.get_as<TensorCell>(1).take().value_or(Tensor());
  CHECK((answer.get_as<std::string>(2) == "cuda:0" && tensor.device() == gpu() &&
         tensor.shape() == Shape{256, 1024}));
  CHECK((holds_pattern(ok(answer.get_as<Bytes>(0).copy_to(Device())), mib, 1) &&
         holds_pattern(tensor.buffer(), mib, 2)));
  CHECK(ok(pair.peer().describe()).gpu.ipc == (uses_ipc(pair.options) ? 4 * mib : 0));
}

}  // namespace ferry::testing
