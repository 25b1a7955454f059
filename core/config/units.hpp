#pragma once

#include <cstdint>
#include <string>

#include "ferry/duration.hpp"

// Writes sizes and durations as text. The parsers are declared in ferry/config.hpp.

namespace ferry::detail {

/// These use the largest unit that needs no fraction, in a form that the parsers read back.
std::string format_size(std::uint64_t bytes);
std::string format_duration(Nanoseconds span);

}  // namespace ferry::detail
