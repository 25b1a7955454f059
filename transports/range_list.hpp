#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "ferry/memory_types.hpp"

namespace ferry::detail {

/// The ranges of a key that covers several. The key's offsets count through them in order. Their
/// own offsets count from the start of the key's *extent*, the smallest range that has them all.
///
/// A key for one range has an empty list, under which the two kinds of offset are the same.
class RangeList {
 public:
  static constexpr std::size_t most_ranges = 65536;

  /// False if the range is empty, one too many, or makes an offset overflow.
  [[nodiscard]] bool append(ByteRange range) {
    if (range.size == 0 || ranges_.size() == most_ranges ||
        range.size > SIZE_MAX - std::max(range.offset, size()))
      return false;
    ends_.push_back(size() + range.size);
    ranges_.push_back(range);
    extent_ = std::max(extent_, range.offset + range.size);
    return true;
  }

  [[nodiscard]] bool empty() const noexcept { return ranges_.empty(); }
  [[nodiscard]] std::span<const ByteRange> ranges() const noexcept { return ranges_; }

  /// The sum of the ranges' sizes.
  [[nodiscard]] std::size_t size() const noexcept { return empty() ? 0 : ends_.back(); }
  [[nodiscard]] std::size_t extent() const noexcept { return extent_; }

  /// Where `part` of the key starts in the extent, and how many of its bytes are together there.
  /// `part` must start within the key.
  [[nodiscard]] ByteRange first_piece(ByteRange part) const noexcept {
    if (empty()) return part;
    const auto end = std::ranges::upper_bound(ends_, part.offset);
    const ByteRange& range = ranges_[static_cast<std::size_t>(end - ends_.begin())];
    const std::size_t left = *end - part.offset;
    return {range.offset + range.size - left, std::min(left, part.size)};
  }

  /// Calls `use(piece, before)` for each piece of `part`, with the size of the earlier pieces.
  template <class Use>
  void for_each_piece(ByteRange part, Use use) const {
    for (std::size_t before = 0; before < part.size;) {
      const ByteRange piece = first_piece({part.offset + before, part.size - before});
      use(piece, before);
      before += piece.size;
    }
  }

 private:
  std::vector<ByteRange> ranges_;
  std::vector<std::size_t> ends_;  ///< Where each range ends, as an offset of the key.
  std::size_t extent_ = 0;
};

}  // namespace ferry::detail
