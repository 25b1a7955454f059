#include "tests/reference/active_sizes.hpp"

namespace ferry::testing {

TEST_CASE("active messages arrive as bytes") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, send_on_request<pattern>);
    receive_each_size(pair, [](Buffer payload, std::size_t size) {
      CHECK(has_pattern(payload.bytes(), size, size));
    });
  });
}

TEST_CASE("active messages arrive in a host allocator's memory") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, send_on_request<pattern>);
    pair.worker.set_allocator(allocate_own);
    receive_each_size(pair, [](Buffer payload, std::size_t size) {
      const OwnMemory own = ok(payload.release<OwnMemory>());
      CHECK(has_pattern(std::as_bytes(std::span(own)), size, size));
    });
  });
}

}  // namespace ferry::testing
