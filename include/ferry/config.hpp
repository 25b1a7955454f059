#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferry/detail/storage.hpp"
#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// The options of a context, and its log sink.

namespace ferry {

/// What a worker does when it has nothing to do.
enum class IdleMode : std::uint8_t {
  adaptive,  ///< Spins for `spin_time`, then sleeps.
  polling,   ///< Never sleeps.
  blocking,  ///< Sleeps at once.
};

enum class LogLevel : std::uint8_t { debug, info, warn, error, off };

/// Gets each entry of a context's log: one line, with control characters escaped. It is called on
/// any thread, one call at a time, and must not call Ferry. What it throws is ignored.
using LogSink = std::function<void(LogLevel, std::string_view)>;

/// One option as it is in effect.
struct Setting {
  std::string name;
  std::string value;
  std::string origin;  ///< "default", "environment" or "explicit".
  std::string description;
};

/// Options for a context: defaults, then `FERRY_*` variables, then what is set here.
/// docs/configuration.md lists them.
class Config {
 public:
  /// Names and values are checked by `Context::create`. The last value for a name holds.
  Config& set(std::string name, std::string value) {
    state_.options.emplace_back(std::move(name), std::move(value));
    return *this;
  }

  /// For sizes, counts and switches, and for durations.
  template <std::integral T>
  Config& set(std::string name, T value) {
    return set(std::move(name), std::to_string(value));
  }
  Config& set(std::string name, Duration value) {
    return set(std::move(name), std::to_string(value.get().count()) + "ns");
  }

  /// Sends the log to `sink` instead of standard error. The sink is kept until the context and all
  /// its handles are gone.
  Config& log_to(LogSink sink) {
    state_.log_sink = std::move(sink);
    return *this;
  }

  /// Lets environment variables override what is set here.
  Config& prefer_environment(bool prefer = true) noexcept {
    state_.prefer_environment = prefer;
    return *this;
  }

 private:
  friend detail::Access;

  struct State {
    std::vector<std::pair<std::string, std::string>> options;
    LogSink log_sink;
    bool prefer_environment = false;
  } state_;
};

/// Reads "4096", "64k", "2M", "2MiB" or "1.5 gb". Every unit is a power of 1,024.
Result<std::uint64_t> parse_size(std::string_view text);

/// Reads "500ms", "1.5 s" or "2 min". Only zero may go without a unit.
Result<std::chrono::nanoseconds> parse_duration(std::string_view text);

}  // namespace ferry
