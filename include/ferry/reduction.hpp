#pragma once

#include <cstdint>

namespace ferry {

/// How a collective combines the elements of the ranks' tensors. The numbers go on the wire.
///
/// Integers wrap around. For `bool`, `sum` and `max` are "or", and `product` and `min` are "and".
/// `min` and `max` give NaN if any element is NaN, and are `unsupported` for complex numbers.
enum class Reduction : std::uint8_t { sum = 1, product = 2, min = 3, max = 4 };

}  // namespace ferry
