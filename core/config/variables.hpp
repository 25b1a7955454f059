#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Tells Ferry's variables from those of other software whose names start with FERRY_ too. Names
// here are normalized, and have no prefix.

namespace ferry::detail {

/// The option that the unknown `name` was probably meant to be.
std::optional<std::string> resembled_option(std::string_view name,
                                            const std::vector<std::string>& options);

/// Whether the variable is neither one of `options` nor a likely misspelling of one.
bool is_foreign_variable(std::string_view name, std::string_view value,
                         const std::vector<std::string>& options);

}  // namespace ferry::detail
