#pragma once

#include "tests/support/testing.hpp"

// For a peer that echoes messages with tag 1.

namespace ferry::testing {

inline std::vector<RailInfo> rails_of(const Endpoint& peer) { return ok(peer.describe()).rails; }

inline std::uint64_t bytes_sent_over(const Endpoint& peer) {
  std::uint64_t sum = 0;
  for (const RailInfo& rail : rails_of(peer)) sum += rail.bytes_sent;
  return sum;
}

inline void check_spread_echo(const Endpoint& peer, std::size_t size, std::uint64_t seed = 0) {
  ok(peer.send(1, pattern(size, seed)));
  REQUIRE(has_pattern(ok(peer.recv(1)), size, seed));
}

/// Returns once each of `count` rails has carried more in both directions.
inline void echo_until_all_rails_carry(const Endpoint& peer, std::size_t count, std::size_t size) {
  std::vector<RailInfo> before = rails_of(peer);
  before.resize(count);
  const auto has_carried = [](const RailInfo& now, const RailInfo& earlier) {
    return now.up && now.bytes_sent > earlier.bytes_sent &&
           now.bytes_received > earlier.bytes_received;
  };
  std::uint64_t seed = 0;
  do {
    check_spread_echo(peer, size, ++seed);
    REQUIRE(rails_of(peer).size() == count);
  } while (!std::ranges::equal(rails_of(peer), before, has_carried));
}

}  // namespace ferry::testing
