#include "tests/gpu/cuda.hpp"
#include "tests/reference/active_sizes.hpp"

namespace ferry::testing {

TEST_CASE("active messages arrive in a device allocator's memory") {
  in_both_modes(each_gpu_path(), [](const Options& options) {
    const Pair pair(options, send_on_request<gpu_pattern>);
    pair.worker.set_allocator(allocate_own_on_gpu, gpu());
    receive_each_size(pair, [](Buffer payload, std::size_t size) {
      CHECK((payload.device() == gpu() && holds_pattern(payload, size, size)));
      ok(payload.release<OwnDeviceMemory>());
    });
  });
}

}  // namespace ferry::testing
