#pragma once

#include "transports/range_list.hpp"

namespace ferry::detail {

/// The part of a region that a key covers.
struct KeyRanges {
  /// Checks an application's list for a region of `region_size` bytes. Empty ranges are left out,
  /// and a range that starts where the one before it ends is merged with that.
  static Result<KeyRanges> from(std::span<const ByteRange> ranges, std::size_t region_size);

  ByteRange extent;
  RangeList list = {};  ///< Empty if the key covers its extent as one range.
};

}  // namespace ferry::detail
