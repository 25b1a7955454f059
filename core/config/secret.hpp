#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/diagnostics/log.hpp"

// What can be wrong with a secret that is accepted. No text here shows the secret.

namespace ferry::detail {

/// Names a part of `secret` that its owner probably cannot see, and that other nodes may lack.
std::optional<std::string> hidden_part_of(std::string_view secret);

/// Warns of such a part, and of a secret that is too short to resist guessing.
void warn_about_secret(std::string_view secret, const Log& log);

}  // namespace ferry::detail
