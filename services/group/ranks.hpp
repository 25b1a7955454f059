#pragma once

#include <fmt/format.h>

#include <span>
#include <string>
#include <vector>

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"

// Error messages that name ranks.

namespace ferry::detail {

/// "rank 3" or "ranks 1, 3", cut short if there are many.
inline std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t most_named = 32;
  const auto named = std::span(ranks).first(std::min(ranks.size(), most_named));
  return fmt::format(
      "rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(named, ", "),
      ranks.size() > most_named ? fmt::format(" and {} more", ranks.size() - most_named) : "");
}

inline Error never_arrived(const std::vector<int>& ranks, Nanoseconds limit) {
  return make_error(Errc::timed_out, "{} did not arrive within {}", name_ranks(ranks),
                    format_duration(limit));
}

}  // namespace ferry::detail
