#pragma once

#include <span>

#include "core/diagnostics/error.hpp"
#include "ferry/limits.hpp"

// The error for an active message whose header is too long.

namespace ferry::detail {

inline Error header_too_long(std::span<const std::byte> header) {
  return make_error(Errc::invalid_argument,
                    "an active message's header has at most {} bytes, not {}", max_header_size,
                    header.size());
}

}  // namespace ferry::detail
