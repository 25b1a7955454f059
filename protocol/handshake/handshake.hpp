#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/os/random.hpp"
#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// The first bytes of a connection. Each side sends a preamble, whose form never changes, and its
// guard. Then, over TLS if they have a secret, each sends a hello. A later version only adds fields
// at the hello's end, so a dialler with no secret need not wait for the acceptor's preamble.

namespace ferry::detail {

inline constexpr std::uint16_t oldest_wire_version = 1;
inline constexpr std::uint16_t newest_wire_version = 2;
inline constexpr std::size_t preamble_size = 12;

/// Names a context for as long as it lives.
using ContextId = Nonce;

/// The wire versions that one side speaks.
struct VersionRange {
  std::uint16_t oldest = oldest_wire_version;
  std::uint16_t newest = newest_wire_version;

  bool operator==(const VersionRange&) const = default;
};

enum class Guard : std::uint8_t { open, secret, busy };

/// With the guard behind it.
std::string encode_preamble(Guard guard);

/// Why a side whose guard is `own` cannot go on, if it cannot.
Result<void> check_guard(Guard own, Guard other);

/// Checks as much of a preamble as has arrived, so that a stranger is turned away at its first
/// wrong byte. A whole one must also share a version with this side.
Result<void> check_preamble(std::string_view arrived);

/// The range in a whole preamble that has passed that check.
VersionRange versions_in(std::string_view preamble) noexcept;

struct Hello {
  enum class Purpose : std::uint8_t { messages = 1, heartbeats = 2, rail = 3 };

  Purpose purpose = Purpose::messages;
  ContextId context{};
  Nanoseconds heartbeat_timeout{};

  /// The transports that the sender can use, the preferred one first.
  std::vector<std::string> transports;

  // From a dialler alone.
  /// The secret in the worker address that it dials; zeros for a listener. For a rail, its token.
  Nonce address_secret{};
  std::string greeting;

  bool encrypt = false;

  // From version 2.
  VersionRange versions;     ///< Repeats the preamble's, where TLS protects it.
  bool grants_share = true;  ///< Whether the other side starts with the initial credit.
};

std::string encode(const Hello& hello);

/// `announced` is the range in the sender's preamble. A hello that contradicts it is an error,
/// since someone on the way has changed the preamble.
Result<Hello> decode_hello(std::string_view message, VersionRange announced);

/// The newest version that both sides speak.
std::uint16_t agreed_version(const Hello& own, const Hello& peer) noexcept;

/// The transports to try, in the dialler's order; `unsupported` if there is none.
Result<std::vector<std::string>> common_transports(const Hello& dialler, const Hello& acceptor);

}  // namespace ferry::detail
