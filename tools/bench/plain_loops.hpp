#pragma once

#include <cstddef>
#include <cstdint>
#include <ferry/ferry.hpp>

#include "tools/bench/contenders.hpp"

// The loops that the manual teaches, with nothing tuned: no receive is posted ahead, and no buffer
// is reused. A failure aborts the process.

namespace ferry::bench {

/// Starts the other end of everything below, on the peer's worker. It ends with the connection.
void answer_plain_loops(const Endpoint& peer);

/// Ends when `count` messages have arrived, or have been answered. Only a stream uses `size`: the
/// other loops send 8 bytes.
Task<void> plain_loop(const Endpoint& peer, Loop loop, std::size_t size, std::uint64_t count);

/// One round trip of the echo, for a thread that runs no task.
void echo_by_waiting(const Endpoint& peer);

/// Sends one message of 16 MiB after another, until one fails.
Task<void> send_bulk(const Endpoint& peer);

}  // namespace ferry::bench
