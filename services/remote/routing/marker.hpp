#pragma once

#include "actors/caf/introspection.hpp"

namespace ferry::detail {

/// A message of Ferry's own between two actors whose messages change their route. The last on the
/// old route is an *end* marker, and the first on the new one a *start* marker with the same token.
/// It has only CAF's built-in types, so that any relay passes it on.
struct Marker {
  static constexpr std::string_view end_text = "ferry: end of a route";
  static constexpr std::string_view start_text = "ferry: start of a route";

  static bool is_in(const Content& message) {
    if (message.size() != 3 || !message.match_elements<std::string, std::uint64_t, caf::node_id>())
        [[likely]]
      return false;
    const auto& text = message.get_as<std::string>(0);
    return text == end_text || text == start_text;
  }

  /// For a message that `is_in` has accepted.
  static Marker of(const Content& message) {
    return {message.get_as<std::string>(0) == end_text, message.get_as<std::uint64_t>(1),
            message.get_as<caf::node_id>(2)};
  }

  [[nodiscard]] caf::message to_message() const {
    return caf::make_message(std::string(is_end ? end_text : start_text), token, origin);
  }

  bool is_end;
  std::uint64_t token;
  caf::node_id origin;  ///< The node that changes the route.
};

}  // namespace ferry::detail
