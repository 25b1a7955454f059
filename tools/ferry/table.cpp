#include "tools/ferry/table.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ferry::tools {
namespace {

/// The bytes of the control character that starts `text`, or 0. Beside ASCII's these are the C1
/// controls, and the characters that separate lines or change the direction of writing.
std::size_t control_length(std::string_view text) {
  const auto starts_within = [text](std::string_view first, std::string_view last) {
    const std::string_view start = text.substr(0, first.size());
    return start >= first && start <= last;
  };
  if (static_cast<unsigned char>(text[0]) < 0x20 || text[0] == 0x7f) return 1;
  if (starts_within("\xc2\x80", "\xc2\x9f")) return 2;
  const bool reorders = starts_within("\xe2\x80\xa8", "\xe2\x80\xae");
  return reorders || starts_within("\xe2\x81\xa6", "\xe2\x81\xa9") ? 3 : 0;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = control_length(text);
    if (length == 0) result += text.front();
    for (const char byte : text.substr(0, length))
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; }));
}

std::vector<std::string> table_lines(std::vector<TableRow> rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (TableRow& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : escaped(row[column]);
      if (column + 1 < row.size()) widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  std::vector<std::string> lines;
  for (const TableRow& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t column = 0; column + 1 < row.size(); ++column)
      line += row[column] + std::string(widths[column] - width_of(row[column]) + 2, ' ');
    line += row.back();
  }
  return lines;
}

}  // namespace ferry::tools
