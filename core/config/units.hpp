#pragma once

#include <cstdint>
#include <string>

#include "ferry/duration.hpp"

namespace ferry::detail {

/// These write the largest unit that is exact, in a form that the parsers read back.
std::string format_size(std::uint64_t bytes);
std::string format_duration(Nanoseconds span);

}  // namespace ferry::detail
