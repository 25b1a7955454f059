#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include "core/text.hpp"

namespace ferry::detail {

Log::Log(LogLevel level)
    : level_(level),
      logger_(std::make_shared<spdlog::logger>("ferry",
                                               std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  logger_->set_level(spdlog::level::trace);
}

void Log::write(LogLevel level, fmt::string_view format, fmt::format_args args) const {
  if (level < level_) return;
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                              spdlog::level::err};
  logger_->log(levels.at(static_cast<std::size_t>(level)), printable(fmt::vformat(format, args)));
}

}  // namespace ferry::detail
