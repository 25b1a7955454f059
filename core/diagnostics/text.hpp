#pragma once

#include <string>
#include <string_view>
#include <vector>

// String helpers for options, errors and the log.

namespace ferry::detail {

/// The names that the application gives to actors and endpoints are cut to this many bytes.
inline constexpr std::size_t longest_name = 255;

std::string_view trimmed(std::string_view text) noexcept;

/// Trimmed, in lower case, with underscores for dashes: the form in which names are compared.
std::string normalized(std::string_view name);

/// The words of a list that is separated by commas or white space.
std::vector<std::string> words(std::string_view list);

std::string joined(const std::vector<std::string>& parts, std::string_view separator);

/// With control characters as \xNN, so that it stays one line of text.
std::string printable(std::string_view text);

/// Text from a user or a peer for use in a sentence: printable, in quotes, and cut if long.
std::string in_quotes(std::string_view text);

/// Indents each line by two spaces.
std::string indented(std::string_view lines);

}  // namespace ferry::detail
