#pragma once

#include <optional>

#include "tools/ferry/check/traffic.hpp"

// Each check runs in a process of its own, so that a hang or a crash in a driver ends only that.

namespace ferry::tools::checking {

inline constexpr std::string_view listening_line = "listening on ";

inline constexpr std::string_view no_server = "the peer is not ferry check --listen, or is busy";

enum class Status : std::uint8_t { ok, slow, failed, skipped };

struct Outcome {
  Status status;
  std::string reason = {};
  Measurement measured = {};
  bool is_bad_usage = false;
};

Config config_for_checks();

/// Without an address, the check starts its own peer.
Outcome run_in_child(const Check& check, const std::string& address, unsigned seconds);

/// The child's part. It prints its outcome for `run_in_child`.
Result<void> run_as_child(const std::string& order, const std::string& address, unsigned seconds);

}  // namespace ferry::tools::checking
