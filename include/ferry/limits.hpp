#pragma once

#include <cstddef>

// Limits that are part of the wire format. Past one, a call fails at once with `invalid_argument`.

namespace ferry {

/// The bytes in an active message's header.
inline constexpr std::size_t max_header_size = 4096;

/// The frames in one message.
inline constexpr std::size_t max_frames = 65536;

/// The bytes in the greeting of a `connect`.
inline constexpr std::size_t max_greeting_size = 1000;

}  // namespace ferry
