#pragma once

#include "tests/reference/matrix.hpp"

namespace ferry::testing {

/// Answers each size that it is sent with an active message that `Make` fills.
template <Buffer (*Make)(std::size_t size, std::uint64_t seed)>
void send_on_request(Side& side) {
  while (const auto size = side.peer().recv_value<std::size_t>("size").wait()) {
    ok(side.peer().am_send(7, Make(*size, *size)));
    ok(side.peer().flush());
    side.tell();
  }
}

/// Gives `check` the payload of a message of each size, received both early and late.
inline void receive_each_size(const Pair& pair, void (*check)(Buffer payload, std::size_t size)) {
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

}  // namespace ferry::testing
