#pragma once

#include <fmt/core.h>

#include <memory>
#include <mutex>

#include "ferry/config.hpp"

namespace ferry::detail {

/// A context's log. Copies share it, on any thread. With no sink it goes to standard error.
class Log {
 public:
  explicit Log(LogLevel level, LogSink sink = {});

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
  struct Output {
    std::mutex mutex;
    LogSink sink;
  };

  void write(LogLevel level, fmt::string_view format, fmt::format_args args) const;

  LogLevel level_;
  std::shared_ptr<Output> output_;
};

}  // namespace ferry::detail
