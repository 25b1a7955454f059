#include "tests/reference/matrix.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void send_on_request(Side& side) {
  while (const auto size = side.peer().recv_value<std::size_t>("size").wait()) {
    ok(side.peer().am_send(7, pattern(*size, *size)));
    ok(side.peer().flush());
    side.tell();
  }
}

/// Gives `check` the payload of a message of each size, received both early and late.
void receive_each_size(const Pair& pair, void (*check)(Buffer payload, std::size_t size)) {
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
      check(ok(receiving.wait()).data, size);
    }
  }
}

}  // namespace

TEST_CASE("active messages arrive as bytes") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, send_on_request);
    receive_each_size(pair, [](Buffer payload, std::size_t size) {
      CHECK(has_pattern(payload.bytes(), size, size));
    });
  });
}

TEST_CASE("active messages arrive in a host allocator's memory") {
  in_both_modes([](const Options& options) {
    const Pair pair(options, send_on_request);
    pair.worker.set_allocator(allocate_own);
    receive_each_size(pair, [](Buffer payload, std::size_t size) {
      const OwnMemory own = ok(payload.release<OwnMemory>());
      CHECK(has_pattern(std::as_bytes(std::span(own)), size, size));
    });
  });
}

}  // namespace ferry::testing
