#include "tests/gpu/cuda.hpp"
#include "tests/reference/matrix.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void send_from_gpu_on_request(Side& side) {
  while (const auto size = side.peer().recv_value<std::size_t>("size").wait()) {
    ok(side.peer().am_send(7, gpu_pattern(*size, *size)));
    ok(side.peer().flush());
    side.tell();
  }
}

}  // namespace

TEST_CASE("active messages arrive in a device allocator's memory") {
  in_both_modes(each_gpu_path(), [](const Options& options) {
    const Pair pair(options, send_from_gpu_on_request);
    pair.worker.set_allocator(allocate_own_on_gpu, gpu());
    std::vector<std::size_t> sizes{0};
    sizes.insert(sizes.end(), element_counts.begin(), element_counts.end());
    for (const std::size_t size : sizes) {
      for (const bool early : {true, false}) {
        CAPTURE(size);
        CAPTURE(early);
        Future<ActiveMessage> receiving;
        if (early) receiving = pair.peer().am_recv(7);
        ok(pair.peer().send_value("size", size));
        pair.hear();
        if (!early) receiving = pair.peer().am_recv(7);
        Buffer payload = ok(receiving.wait()).data;
        CHECK((payload.device() == gpu() && holds_pattern(payload, size, size)));
        ok(payload.release<OwnDeviceMemory>());
      }
    }
  });
}

}  // namespace ferry::testing
