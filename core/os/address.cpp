#include "core/os/address.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <array>
#include <charconv>
#include <cstring>

#include "core/diagnostics/text.hpp"
#include "core/runtime/blocking_call.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using Addresses = std::vector<SocketAddress>;

constexpr std::size_t path_offset = offsetof(sockaddr_un, sun_path);

struct HostAndPort {
  std::string host;
  std::string port;
};

Error bad_address(std::string_view text, std::string_view why) {
  return make_error(Errc::invalid_argument, "bad address {}: {}", in_quotes(text), why);
}

bool remove_scheme(std::string_view& text, std::string_view scheme) {
  if (normalized(text.substr(0, scheme.size())) != scheme) return false;
  text.remove_prefix(scheme.size());
  return true;
}

Result<HostAndPort> split_host(std::string_view address) {
  std::string_view text = address;
  remove_scheme(text, "tcp://");
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']') || text.find('/') < text.size()) {
    return bad_address(address, "expected host:port, [v6]:port or unix:/path");
  }
  std::string_view host = trimmed(text.substr(0, colon));
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return bad_address(address, "an IPv6 address needs brackets, as in [::1]:port");
  }
  if (host.empty()) return bad_address(address, "the host is missing; 0.0.0.0 means every one");
  const std::string_view port = trimmed(text.substr(colon + 1));
  std::uint16_t number = 0;
  const auto [end, failure] = std::from_chars(port.data(), port.data() + port.size(), number);
  if (failure != std::errc() || end != port.data() + port.size()) {
    return bad_address(address, "the port is not a number from 0 to 65535");
  }
  return HostAndPort{host == "*" ? "0.0.0.0" : std::string(host), std::to_string(number)};
}

Result<Addresses> look_up(const HostAndPort& target, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = ::getaddrinfo(target.host.c_str(), target.port.c_str(), &hints, &found)) {
    return make_error(Errc::refused, "cannot resolve the host {}: {}", in_quotes(target.host),
                      ::gai_strerror(status));
  }
  Addresses addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.length = entry->ai_addrlen;
  }
  ::freeaddrinfo(found);
  return addresses;
}

}  // namespace

Result<SocketAddress> SocketAddress::unix_path(std::string_view path) {
  sockaddr_un native{};
  if (path.empty() || path.size() >= sizeof native.sun_path || path.find('\0') < path.size()) {
    return bad_address(path, "a Unix path has 1 to 107 characters, none of them null");
  }
  native.sun_family = AF_UNIX;
  path.copy(native.sun_path, path.size());
  if (path.starts_with('@')) native.sun_path[0] = '\0';
  SocketAddress address;
  std::memcpy(&address.storage, &native, sizeof native);
  address.length = static_cast<socklen_t>(path_offset + path.size());
  return address;
}

bool SocketAddress::is_local() const noexcept {
  constexpr unsigned loopback_net = 127;
  if (family() == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in&>(storage).sin_addr.s_addr) >> 24 ==
           loopback_net;
  if (family() != AF_INET6) return true;
  const in6_addr& host = reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&host) ||
         (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == loopback_net);
}

std::string SocketAddress::file() const {
  return family() == AF_UNIX ? reinterpret_cast<const char*>(&storage) + path_offset : "";
}

std::string SocketAddress::to_string() const {
  if (family() == AF_UNIX) {
    if (!file().empty() || length <= path_offset) return "unix:" + file();
    const char* name = reinterpret_cast<const char*>(&storage) + path_offset + 1;
    return "unix:@" + std::string(name, length - path_offset - 1);
  }
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(get(), length, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  return family() == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                              : fmt::format("{}:{}", host.data(), port.data());
}

Result<Addresses> parse_numeric(std::string_view text) {
  text = trimmed(text);
  if (remove_scheme(text, "unix://") || remove_scheme(text, "unix:")) {
    FERRY_TRY(const SocketAddress address, SocketAddress::unix_path(text));
    return Addresses{address};
  }
  FERRY_TRY(const HostAndPort target, split_host(text));
  auto numeric = look_up(target, AI_NUMERICHOST);
  return numeric ? std::move(*numeric) : Addresses();
}

Future<Addresses> resolve(Loop& loop, std::string_view text) {
  if (auto numeric = parse_numeric(text); !numeric || !numeric->empty())
    return ready_future<Addresses>(loop, std::move(numeric));
  return BlockingCall<Addresses>::create(
      loop, "the name lookup",
      [target = *split_host(trimmed(text))] { return look_up(target, 0); });
}

}  // namespace ferry::detail
