#pragma once

#include <span>
#include <vector>

#include "core/gpu/driver.hpp"

// Turning many small copies into few large ones.

namespace ferry::detail::gpu {

/// Some bytes of a copy, by their offsets in its two sides.
struct Run {
  std::size_t to;
  std::size_t from;
  std::size_t size;
};

/// Joins the runs that are adjacent on both sides. With `may_reorder` it sorts them first, unless
/// two write the same bytes.
void coalesce(std::vector<Run>& runs, bool may_reorder);

/// Whether the result is the same in any order: none writes bytes that another reads or writes.
[[nodiscard]] bool are_independent(std::span<const CopyRange> ranges);

}  // namespace ferry::detail::gpu
