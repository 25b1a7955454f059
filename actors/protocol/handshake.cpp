#include "actors/protocol/handshake.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/fields.hpp"
#include "core/text.hpp"

namespace ferry::detail {
namespace {

using namespace std::chrono_literals;

// The line end lets a server of a text protocol answer, instead of waiting for more.
constexpr std::string_view magic = "FERRY\x1a\r\n";
static_assert(magic.size() + 2 * sizeof(std::uint16_t) == preamble_size);

}  // namespace

std::string encode_preamble(Guard guard) {
  return std::string(magic) + pack(oldest_wire_version, newest_wire_version, guard);
}

Result<void> check_guard(Guard own, Guard other) {
  if (own == other) return {};
  switch (other) {
    case Guard::open:
      return Error(Errc::unauthorized, "this side has a secret, and the other side has none");
    case Guard::secret:
      return Error(
          Errc::unauthorized,
          "the other side has a secret, and this side has none: set secret or secret_file");
    case Guard::busy:
      return Error(Errc::refused, "the listener is at its limit of max_pending_connections");
  }
  return Error(Errc::protocol_error, "the other side asks for an unknown kind of authentication");
}

Result<void> check_preamble(std::string_view arrived) {
  if (!magic.starts_with(arrived.substr(0, magic.size()))) {
    return make_error(Errc::protocol_error, "the other side is not Ferry: its first bytes are {}",
                      in_quotes(arrived));
  }
  std::uint16_t oldest = 0;
  std::uint16_t newest = 0;
  if (arrived.size() < magic.size() || !unpack(arrived.substr(magic.size()), oldest, newest))
    return {};
  if (std::max(oldest, oldest_wire_version) <= std::min(newest, newest_wire_version)) return {};
  return make_error(Errc::protocol_error,
                    "the other side speaks wire versions {} to {}, and this side {} to {}", oldest,
                    newest, oldest_wire_version, newest_wire_version);
}

std::string encode(const Hello& hello) {
  return pack(hello.purpose, hello.context, hello.heartbeat_timeout.count(),
              joined(hello.transports, ","), hello.door, hello.greeting,
              static_cast<std::uint8_t>(hello.encrypt));
}

Result<Hello> decode_hello(std::string_view message) {
  Hello hello;
  Nanoseconds::rep timeout = 0;
  std::string transports;
  std::uint8_t encrypt = 0;
  if (!unpack(message, hello.purpose, hello.context, timeout, transports, hello.door,
              hello.greeting, encrypt) ||
      (hello.purpose != Hello::Purpose::messages && hello.purpose != Hello::Purpose::heartbeats)) {
    return Error(Errc::protocol_error, "the other side sent a malformed hello");
  }
  hello.heartbeat_timeout = std::clamp<Nanoseconds>(Nanoseconds(timeout), 50ms, 24h);
  hello.transports = words(transports);
  hello.encrypt = encrypt != 0;
  return hello;
}

Result<std::vector<std::string>> common_transports(const Hello& dialler, const Hello& acceptor) {
  std::vector<std::string> common;
  for (const std::string& name : dialler.transports) {
    if (std::ranges::count(acceptor.transports, name) > 0 &&
        std::ranges::count(common, name) == 0) {
      common.push_back(name);
    }
  }
  if (!common.empty()) return common;
  return make_error(
      Errc::unsupported, "no transport in common: the dialler has {}, and the listener {}",
      in_quotes(joined(dialler.transports, ", ")), in_quotes(joined(acceptor.transports, ", ")));
}

}  // namespace ferry::detail
