#pragma once

#include <map>
#include <string>
#include <vector>

#include "ferry/counters.hpp"
#include "ferry/tag.hpp"

namespace ferry::detail {

/// A tag or a pattern in words, such as "tag 7 in channel 2".
std::string tag_text(const TagPattern& pattern);

/// The counters of a worker or an endpoint at one moment, and what is pending there.
class Snapshot {
 public:
  /// Counts one `thing` of that tag, which is in `state`. Only the first few kinds are kept apart.
  void note(std::string_view thing, const TagPattern& tag, std::string_view state);
  void note(std::string_view thing, std::string_view state, std::uint64_t count = 1);

  [[nodiscard]] std::vector<std::string> lines() const;

  Counters counters;

 private:
  std::map<std::string, std::uint64_t> counts_;
};

}  // namespace ferry::detail
