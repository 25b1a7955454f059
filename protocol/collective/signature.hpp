#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ferry/reduction.hpp"
#include "ferry/tensor.hpp"

// What the ranks' calls of one collective must have in common. The numbers go on the wire.

namespace ferry::detail {

enum class CollectiveKind : std::uint8_t {
  barrier = 1,
  broadcast,
  reduce,
  all_reduce,
  reduce_scatter,
  gather,
  all_gather,
  scatter,
  all_to_all,
  split,
};

/// The name of the function in `Group`.
std::string_view name_of(CollectiveKind kind) noexcept;
std::string_view name_of(Reduction reduction) noexcept;

constexpr bool reduces(CollectiveKind kind) noexcept {
  return kind >= CollectiveKind::reduce && kind <= CollectiveKind::reduce_scatter;
}

/// Stands for a `Buffer` in place of an element type. Its shape is its size.
inline constexpr ElementType untyped{};

struct Signature {
  CollectiveKind kind{};
  Reduction reduction{};
  ElementType type = untyped;
  std::uint8_t dimensions = 0;
  std::int32_t root = 0;

  friend bool operator==(const Signature&, const Signature&) = default;
};

/// One rank's call of a collective. For `gather`, `all_gather` and `scatter`, the shape is that of
/// one part. `all_to_all` has no shape, and its type tells only tensors from buffers.
struct CollectiveCall {
  int rank = 0;
  Signature signature;
  Shape shape;
  /// The rank has passed no memory, and takes whatever type and shape the root has.
  bool any_shape = false;
};

/// The error that says how two calls differ.
Error mismatch(const CollectiveCall& first, const CollectiveCall& second);

}  // namespace ferry::detail
