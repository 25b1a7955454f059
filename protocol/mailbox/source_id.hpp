#pragma once

#include <cstdint>

namespace ferry::detail {

/// Numbers a worker's peers from 1. It is never used twice.
using SourceId = std::uint64_t;
inline constexpr SourceId any_source = 0;

}  // namespace ferry::detail
