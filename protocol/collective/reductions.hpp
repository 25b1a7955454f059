#pragma once

#include <cstddef>

#include "ferry/reduction.hpp"
#include "ferry/tensor.hpp"

// The loops that combine two arrays element by element.

namespace ferry::detail {

/// Sets `into[i] = into[i] op from[i]` for the elements in `bytes` bytes. The arrays do not
/// overlap, and neither needs to be aligned. The same inputs give the same bits on every call,
/// on every processor, and with the operands swapped: -0 is less than +0, and a result that is NaN
/// is the positive quiet NaN without a payload.
using Reducer = void (*)(std::byte* into, const std::byte* from, std::size_t bytes) noexcept;

/// Null if the type has no such reduction, or if either is no valid number.
Reducer reducer_for(ElementType type, Reduction reduction) noexcept;

/// What `reducer_for` gives on a processor without AVX2.
Reducer portable_reducer_for(ElementType type, Reduction reduction) noexcept;

}  // namespace ferry::detail
