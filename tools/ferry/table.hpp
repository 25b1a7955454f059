#pragma once

#include <string>
#include <string_view>
#include <vector>

// Text for a terminal, made from what peers have sent.

namespace ferry::tools {

/// With the bytes of control characters as \xNN, so that no name can start a line, reverse one or
/// command a terminal.
std::string escaped(std::string_view text);

/// The number of UTF-8 characters.
std::size_t width_of(std::string_view text);

using TableRow = std::vector<std::string>;

/// Lines with the cells escaped and aligned, and "-" for an empty one. The first row is the
/// longest.
std::vector<std::string> table_lines(std::vector<TableRow> rows);

}  // namespace ferry::tools
