#include "protocol/handshake/handshake.hpp"

#include <algorithm>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"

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

VersionRange versions_in(std::string_view preamble) noexcept {
  VersionRange versions;
  preamble.remove_prefix(magic.size());
  take_field(preamble, versions);
  return versions;
}

std::string encode(const Hello& hello) {
  return pack(hello.purpose, hello.context, hello.heartbeat_timeout.count(),
              joined(hello.transports, ","), hello.address_secret, hello.greeting,
              static_cast<std::uint8_t>(hello.encrypt), hello.versions,
              static_cast<std::uint8_t>(hello.grants_share));
}

Result<Hello> decode_hello(std::string_view message, VersionRange announced) {
  Hello hello;
  Nanoseconds::rep timeout = 0;
  std::string transports;
  std::uint8_t encrypt = 0;
  std::uint8_t grants_share = 1;
  hello.versions = {1, 1};
  const auto take = [&message](auto&... fields) { return (take_field(message, fields) && ...); };
  if (!take(hello.purpose, hello.context, timeout, transports, hello.address_secret, hello.greeting,
            encrypt) ||
      (!message.empty() && !take(hello.versions, grants_share)) ||
      hello.purpose < Hello::Purpose::messages || hello.purpose > Hello::Purpose::rail) {
    return Error(Errc::protocol_error, "the other side sent a malformed hello");
  }
  if (hello.versions != announced) {
    return make_error(Errc::protocol_error,
                      "the handshake was changed on the way: the other side speaks wire versions "
                      "{} to {}, but its preamble arrived with {} to {}",
                      hello.versions.oldest, hello.versions.newest, announced.oldest,
                      announced.newest);
  }
  hello.heartbeat_timeout = std::clamp<Nanoseconds>(Nanoseconds(timeout), 50ms, 24h);
  hello.transports = words(transports);
  hello.encrypt = encrypt != 0;
  hello.grants_share = grants_share != 0;
  return hello;
}

std::uint16_t agreed_version(const Hello& own, const Hello& peer) noexcept {
  return std::min(own.versions.newest, peer.versions.newest);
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
