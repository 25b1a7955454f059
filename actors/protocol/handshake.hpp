#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/random.hpp"
#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// The first bytes of a connection. Each side sends a preamble, whose form never changes, and its
// guard. Then, over TLS if they have a secret, each sends a hello in the version that they agree
// on. A dialler with no secret uses its oldest version, so that it need not wait for the acceptor.

namespace ferry::detail {

inline constexpr std::uint16_t oldest_wire_version = 1;
inline constexpr std::uint16_t newest_wire_version = 1;
inline constexpr std::size_t preamble_size = 12;

/// Names a context for as long as it lives.
using ContextId = Nonce;

enum class Guard : std::uint8_t { open, secret, busy };

/// With the guard behind it.
std::string encode_preamble(Guard guard);

/// Why a side whose guard is `own` cannot go on, if it cannot.
Result<void> check_guard(Guard own, Guard other);

/// Checks as much of a preamble as has arrived, so that a stranger is turned away at its first
/// wrong byte. A whole one must also share a version with this side.
Result<void> check_preamble(std::string_view arrived);

struct Hello {
  enum class Purpose : std::uint8_t { messages = 1, heartbeats = 2 };

  Purpose purpose = Purpose::messages;
  ContextId context{};
  Nanoseconds heartbeat_timeout{};

  /// The transports that the sender can use, the preferred one first.
  std::vector<std::string> transports;

  // From a dialler alone.
  Nonce door{};  ///< The secret in the worker address that it dials; zeros for a listener.
  std::string greeting;

  bool encrypt = false;
};

std::string encode(const Hello& hello);
Result<Hello> decode_hello(std::string_view message);

/// The transports to try, in the dialler's order; `unsupported` if there is none.
Result<std::vector<std::string>> common_transports(const Hello& dialler, const Hello& acceptor);

}  // namespace ferry::detail
