#pragma once

#include "core/diagnostics/error.hpp"
#include "ferry/limits.hpp"

// The error for a message of too many frames.

namespace ferry::detail {

inline Error too_many_frames(std::size_t count) {
  return make_error(Errc::invalid_argument, "a message has at most {} frames, not {}", max_frames,
                    count);
}

}  // namespace ferry::detail
