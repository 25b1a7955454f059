#include "transports/cuda/runs.hpp"

#include <algorithm>

namespace ferry::detail::gpu {
namespace {

template <class Range>
bool overwrite_each_other(const std::vector<Range>& sorted) {
  return std::ranges::adjacent_find(sorted, [](const Range& first, const Range& second) {
           return std::greater()(first.to + first.size, second.to);
         }) != sorted.end();
}

}  // namespace

void coalesce(std::vector<Run>& runs, bool may_reorder) {
  if (runs.size() < 2) return;
  if (may_reorder && !std::ranges::is_sorted(runs, {}, &Run::to)) {
    std::vector<Run> sorted = runs;
    std::ranges::sort(sorted, {}, &Run::to);
    if (!overwrite_each_other(sorted)) runs = std::move(sorted);
  }
  std::size_t kept = 0;
  for (const Run& run : std::span(runs).subspan(1)) {
    Run& last = runs[kept];
    if (last.to + last.size == run.to && last.from + last.size == run.from) {
      last.size += run.size;
    } else {
      runs[++kept] = run;
    }
  }
  runs.resize(kept + 1);
}

bool are_independent(std::span<const CopyRange> ranges) {
  if (ranges.size() < 2) return true;
  std::vector<CopyRange> sorted(ranges.begin(), ranges.end());
  std::ranges::sort(sorted, {}, &CopyRange::to);
  const auto end_of_target = [](const CopyRange& each) -> const std::byte* {
    return each.to + each.size;
  };
  const auto reads_a_target = [&](const CopyRange& reader) {
    const auto next = std::ranges::upper_bound(sorted, reader.from, {}, end_of_target);
    return next != sorted.end() &&
           std::less<const std::byte*>()(next->to, reader.from + reader.size);
  };
  return !overwrite_each_other(sorted) && std::ranges::none_of(ranges, reads_a_target);
}

}  // namespace ferry::detail::gpu
