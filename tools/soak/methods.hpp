#pragma once

#include "tools/soak/connection.hpp"

// The soak's typed calls.

namespace ferry::soak {

/// Books each message, and sends it back.
inline constexpr Method<StreamOf<Bytes>, StreamOf<Bytes>> echo_method("echo");

/// Sends a message of that many words again and again, until the caller gives up.
inline constexpr Method<std::uint32_t, StreamOf<Bytes>> repeat_method("repeat");

void serve_methods(const Worker& worker, Ledger& ledger);

/// Reads a few items of a stream, and then drops it.
Task<Result<void>> drop_a_stream(const Endpoint& peer, std::uint32_t words, std::uint64_t items);

}  // namespace ferry::soak
