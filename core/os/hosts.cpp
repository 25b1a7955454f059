#include "core/os/hosts.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <array>
#include <climits>
#include <cstring>

#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

std::string host_of(const SocketAddress& address) {
  const std::string text = address.to_string();
  return text.substr(0, text.rfind(':'));
}

}  // namespace

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<std::string> host_of_interface(const std::string& name) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return std::nullopt;
  std::optional<SocketAddress> best;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    const bool better =
        family == AF_INET ? !best || best->family() != AF_INET : family == AF_INET6 && !best;
    if (!better || entry->ifa_name != name) continue;
    SocketAddress& address = best.emplace();
    address.length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&address.storage, entry->ifa_addr, address.length);
  }
  ::freeifaddrs(list);
  return best ? std::optional(host_of(*best)) : std::nullopt;
}

Result<std::string> host_towards(const SocketAddress& peer) {
  const std::string action = "cannot find a route to " + peer.to_string();
  FERRY_TRY(const Fd socket,
            Fd::from(::socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0), action));
  SocketAddress own;
  if (::connect(socket.get(), peer.get(), peer.length) != 0 ||
      ::getsockname(socket.get(), own.get(), &own.length) != 0) {
    return os_error(action);
  }
  return host_of(own);
}

std::string with_port(const std::string& host, std::uint16_t port) {
  const bool bare_v6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_v6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

}  // namespace ferry::detail
