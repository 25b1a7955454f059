#pragma once

#include <string>
#include <unordered_map>

#include "ferry/detail/source_line.hpp"

namespace ferry::detail {

/// Tells the application's source lines from Ferry's. That is slow, so it remembers each file.
class SourceLines {
 public:
  /// Whether the line was compiled as a part of the library.
  bool is_own(SourceLine line);

  /// "file:line" for a line of the application's, and otherwise empty.
  std::string text(SourceLine line);

 private:
  std::unordered_map<const char*, bool> is_own_;
};

/// `SourceLines::text` for a line that cannot be the library's.
std::string line_text(SourceLine line);

}  // namespace ferry::detail
