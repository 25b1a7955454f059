#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/diagnostics/log.hpp"

// Warnings about a secret that is valid but probably a mistake. No text made here shows the secret.

namespace ferry::detail {

/// Describes an invisible part of `secret`, such as a byte-order mark or a trailing space, that
/// other nodes' copies may lack.
std::optional<std::string> hidden_part_of(std::string_view secret);

/// Warns of such a part, and of a secret that is too short to resist guessing.
void warn_about_secret(std::string_view secret, const Log& log);

}  // namespace ferry::detail
