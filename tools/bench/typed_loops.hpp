#pragma once

#include <cstdint>
#include <ferry/ferry.hpp>

#include "tools/bench/contenders.hpp"

// The plain loops of typed calls and their streams. Each request, reply and item has 8 bytes.

namespace ferry::bench {

void answer_typed_loops(const Worker& worker);
Task<void> typed_loop(const Endpoint& peer, Loop loop, std::uint64_t count);

}  // namespace ferry::bench
