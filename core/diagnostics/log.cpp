#include "core/diagnostics/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include "core/diagnostics/text.hpp"
#include "ferry/detail/operation.hpp"

namespace ferry::detail {
namespace {

LogSink standard_error() {
  const auto logger =
      std::make_shared<spdlog::logger>("ferry", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_level(spdlog::level::trace);
  return [logger](LogLevel level, std::string_view line) {
    constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err};
    logger->log(levels.at(static_cast<std::size_t>(level)), line);
  };
}

}  // namespace

Log::Log(LogLevel level, LogSink sink) : level_(level), output_(std::make_shared<Output>()) {
  output_->sink = sink ? std::move(sink) : standard_error();
}

void Log::write(LogLevel level, fmt::string_view format, fmt::format_args args) const {
  if (level < level_) return;
  const std::string line = printable(fmt::vformat(format, args));
  const std::lock_guard lock(output_->mutex);
  static_cast<void>(guarded("the log's sink", [&] { output_->sink(level, line); }));
}

}  // namespace ferry::detail
