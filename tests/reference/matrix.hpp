#pragma once

#include <array>
#include <cstring>

#include "tests/support/pair.hpp"

namespace ferry::testing {

/// The two largest are left out over verbs, and the largest under a sanitizer.
inline const std::vector<std::size_t> element_counts = [] {
  std::vector<std::size_t> counts{1, 16, 256, 4096, 65536};
  if (!testing_verbs()) counts.push_back(mib);
  if (thinned_when_slow(true, false)) counts.push_back(16 * mib);
  return counts;
}();

/// Calls `test(options)` with `link`, in `blocking` and in `polling` mode.
template <class Test>
void in_both_modes(const Options& link, Test test) {
  for (const char* mode : {"blocking", "polling"}) {
    CAPTURE(std::string(mode));
    Options options = link;
    options.emplace_back("progress", mode);
    test(options);
  }
}

/// The same for each link.
template <class Test>
void in_both_modes(Test test) {
  in_both_modes(each_link(), test);
}

inline bool same_bytes(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

/// Memory that the application can tell is its own, by `release<OwnMemory>()`.
using OwnMemory = std::vector<std::uint8_t>;

inline Result<Buffer> allocate_own(const Allocation& wanted) {
  return Buffer::adopt(OwnMemory(wanted.size));
}

}  // namespace ferry::testing
