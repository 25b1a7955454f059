#include "actors/worker/regions/key_ranges.hpp"

#include "actors/worker/regions/checks.hpp"

namespace ferry::detail {
namespace {

/// The indices of the ranges that are not empty, by offset.
Result<std::vector<std::size_t>> order_of_valid(std::span<const ByteRange> ranges,
                                                std::size_t region_size) {
  if (ranges.empty()) return Error(Errc::invalid_argument, "the key's list of ranges is empty");
  if (ranges.size() > RangeList::most_ranges) {
    return make_error(Errc::invalid_argument, "a key has at most {} ranges, not {}",
                      RangeList::most_ranges, ranges.size());
  }
  std::vector<std::size_t> order;
  order.reserve(ranges.size());
  for (std::size_t index = 0; index < ranges.size(); ++index) {
    const auto [offset, size] = ranges[index];
    if (const auto valid = check_range(offset, size, region_size, "the region"); !valid)
      return valid.error().within(fmt::format("range {} of the key", index));
    if (size > 0) order.push_back(index);
  }
  std::ranges::sort(order, {}, [ranges](std::size_t index) { return ranges[index].offset; });
  const auto overlap = std::ranges::adjacent_find(order, [ranges](auto lower, auto higher) {
    return ranges[lower].offset + ranges[lower].size > ranges[higher].offset;
  });
  if (overlap == order.end()) return order;
  return make_error(Errc::invalid_argument, "ranges {} and {} of the key overlap at offset {}",
                    std::min(overlap[0], overlap[1]), std::max(overlap[0], overlap[1]),
                    ranges[overlap[1]].offset);
}

}  // namespace

Result<KeyRanges> KeyRanges::from(std::span<const ByteRange> ranges, std::size_t region_size) {
  FERRY_TRY(const auto order, order_of_valid(ranges, region_size));
  if (order.empty()) return KeyRanges{ranges.front()};
  std::vector<ByteRange> merged;
  for (const ByteRange& range : ranges) {
    if (!merged.empty() && merged.back().offset + merged.back().size == range.offset) {
      merged.back().size += range.size;
    } else if (range.size > 0) {
      merged.push_back(range);
    }
  }
  if (merged.size() == 1) return KeyRanges{merged.front()};
  const std::size_t start = ranges[order.front()].offset;
  RangeList list;
  // No range is refused: they are few enough, and lie apart within one region.
  for (const auto& [offset, size] : merged) static_cast<void>(list.append({offset - start, size}));
  const ByteRange extent{start, list.extent()};
  return KeyRanges{extent, std::move(list)};
}

}  // namespace ferry::detail
