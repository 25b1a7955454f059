#pragma once

#include <optional>
#include <string>

#include "ferry/tag.hpp"

// Only the hash of a name travels, so its text is known only where this process has used it.

namespace ferry::detail {

/// Any thread. The name in quotes, if it is remembered.
std::optional<std::string> quoted_name(Tag tag);
std::optional<std::string> quoted_name(Channel channel);

}  // namespace ferry::detail
