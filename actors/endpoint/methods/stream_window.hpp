#pragma once

#include <algorithm>

#include "protocol/frames.hpp"

// The flow control of a call's stream, which is part of the wire format. A message may be sent
// while those that the reader has not taken cost less than the window.

namespace ferry::detail {

inline constexpr std::uint64_t call_stream_window = std::uint64_t{1} << 20;

/// No message fills the window alone, so a large one can move while the one before it is read.
constexpr std::uint64_t cost_in_window(std::uint64_t size) noexcept {
  return std::min(cost_of(size), call_stream_window / 2);
}

}  // namespace ferry::detail
