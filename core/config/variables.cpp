#include "core/config/variables.hpp"

#include <algorithm>
#include <array>

#include "core/diagnostics/text.hpp"

namespace ferry::detail {
namespace {

/// How many letters must be added, removed, changed or swapped with their neighbour.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<std::size_t>> cost(from.size() + 1,
                                             std::vector<std::size_t>(to.size() + 1));
  for (std::size_t row = 0; row <= from.size(); ++row) {
    for (std::size_t column = 0; column <= to.size(); ++column) {
      std::size_t& here = cost[row][column];
      here = row + column;
      if (row == 0 || column == 0) continue;
      here = std::min({cost[row - 1][column] + 1, cost[row][column - 1] + 1,
                       cost[row - 1][column - 1] + (from[row - 1] == to[column - 1] ? 0 : 1)});
      if (row > 1 && column > 1 && from[row - 1] == to[column - 2] &&
          from[row - 2] == to[column - 1])
        here = std::min(here, cost[row - 2][column - 2] + 1);
    }
  }
  return cost.back().back();
}

std::vector<std::string> words_of_name(std::string_view name) {
  std::string spaced(name);
  std::ranges::replace(spaced, '_', ' ');
  return words(spaced);
}

/// Whether `name` is `option` with a few letters wrong, with words left out or in another order, or
/// with something added, as in "encryption" and "connect_timeout_ms".
bool resembles(std::string_view name, std::string_view option, std::size_t distance) {
  // Too many words are close to so short a name, such as "topic", "topology" and "stop".
  if (option == "top") return false;
  const auto own = words_of_name(name);
  const auto its = words_of_name(option);
  const auto is_near = [](const std::string& one, const std::string& other) {
    return edit_distance(one, other) <= std::max(one.size(), other.size()) / 2;
  };
  if (distance <= std::min<std::size_t>(std::max(name.size(), option.size()) / 4, 3) &&
      (own.size() != its.size() || std::ranges::equal(own, its, is_near)))
    return true;
  // Ignoring one of these would leave traffic unencrypted, or a worker unreachable.
  for (const std::string_view stem : {"encrypt", "advertise"}) {
    if (option.starts_with(stem) && name.find(stem) != std::string_view::npos) return true;
  }
  if (name.starts_with(option)) return its.size() > 1 || own.size() == 1;
  if (its.size() > 1 && option.ends_with('s') &&
      name.starts_with(option.substr(0, option.size() - 1)))
    return true;
  // Any program may have a setting that is called by one of these alone.
  constexpr std::array<std::string_view, 16> common{
      "host",   "port",   "ports", "file",    "level",   "size",  "time",    "timeout",
      "device", "length", "nodes", "handles", "retries", "class", "windows", "release"};
  if (own.size() == 1) return own.back() == its.back() && std::ranges::count(common, own[0]) == 0;
  const auto is_in_option = [&its](const std::string& word) {
    return std::ranges::count(its, word) > 0;
  };
  return !own.empty() && std::ranges::all_of(own, is_in_option);
}

/// Whether Kubernetes or a Docker link made the variable, for a service named "ferry" or "ferry-*".
/// Such a name can be close to an option's, or be one: the service "ferry-verbs" gets `verbs_port`.
bool describes_a_service(std::string_view name, std::string_view value) {
  const auto parts = words_of_name(name);
  for (std::size_t index = 0; index + 1 < parts.size(); ++index) {
    const std::string& next = parts[index + 1];
    if (parts[index] == "env" ||
        (parts[index] == "service" && (next == "host" || next == "port")) ||
        (parts[index] == "port" && next.find_first_not_of("0123456789") == std::string::npos))
      return true;
  }
  if (parts.empty()) return false;
  return (parts.back() == "port" && value.find("://") != std::string_view::npos) ||
         (parts.back() == "name" && value.starts_with('/'));
}

}  // namespace

std::optional<std::string> resembled_option(std::string_view name,
                                            const std::vector<std::string>& options) {
  constexpr std::size_t longest_compared = 64;
  std::optional<std::string> best;
  std::size_t least = SIZE_MAX;
  if (name.size() > longest_compared) return best;
  for (const std::string& option : options) {
    const std::size_t distance = edit_distance(name, option);
    if (distance >= least || !resembles(name, option, distance)) continue;
    best = option;
    least = distance;
  }
  return best;
}

bool is_foreign_variable(std::string_view name, std::string_view value,
                         const std::vector<std::string>& options) {
  if (describes_a_service(name, value)) return true;
  return std::ranges::count(options, name) == 0 && !resembled_option(name, options);
}

}  // namespace ferry::detail
