#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <memory>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace ferry::detail {

enum class LogLevel : std::uint8_t { debug, info, warn, error, off };

/// A context's log, on standard error. Copies share it, on any thread. Each entry is one line:
/// control characters in it are escaped.
class Log {
 public:
  explicit Log(LogLevel level);

  template <class... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::debug, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::info, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::warn, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::error, format, fmt::make_format_args(args...));
  }

 private:
  void write(LogLevel level, fmt::string_view format, fmt::format_args args) const;

  LogLevel level_;
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace ferry::detail
