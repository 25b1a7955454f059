#pragma once

namespace ferry::detail {

/// Like `std::source_location`, which nvcc lacks.
struct SourceLine {
  /// As a default argument, it gives the caller's line.
  static constexpr SourceLine here(const char* file = __builtin_FILE(),
                                   unsigned line = __builtin_LINE()) noexcept {
    return {file, line};
  }

  const char* file = nullptr;  ///< Null if the line is not known.
  unsigned line = 0;
};

}  // namespace ferry::detail
