#include "core/os/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "core/diagnostics/text.hpp"
#include "core/os/fd.hpp"
#include "core/os/hosts.hpp"

namespace ferry::detail {
namespace {

struct InterfaceAddress {
  std::string name;
  SocketAddress address;
  bool is_running = false;
  std::size_t index = 0;  ///< In the order of the system.
};

const sockaddr_in6& as_ipv6(const SocketAddress& address) noexcept {
  return reinterpret_cast<const sockaddr_in6&>(address.storage);
}

bool is_link_local(const SocketAddress& address) noexcept {
  return address.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&as_ipv6(address).sin6_addr);
}

/// IPv4 first, and link-local addresses last.
std::vector<InterfaceAddress> interface_addresses() {
  std::vector<InterfaceAddress> all;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return all;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    SocketAddress address;
    address.length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::memcpy(&address.storage, entry->ifa_addr, address.length);
    // The kernel sets IFF_RUNNING up to a second after an interface has got its carrier, which a
    // process in a new container can outrun. glibc has no name for IFF_LOWER_UP.
    constexpr unsigned has_carrier = 1U << 16;
    const bool is_running = (entry->ifa_flags & (IFF_RUNNING | has_carrier)) != 0;
    all.push_back({entry->ifa_name, address, is_running, all.size()});
  }
  ::freeifaddrs(list);
  std::ranges::sort(all, {}, [](const InterfaceAddress& entry) {
    return std::tuple(entry.address.family() != AF_INET, is_link_local(entry.address), entry.index);
  });
  return all;
}

}  // namespace

std::string host_of(const SocketAddress& address) {
  const std::string text = address.to_string();
  std::string host = text.substr(0, text.rfind(':'));
  if (address.family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&as_ipv6(address).sin6_addr))
    return host;
  const std::size_t start = host.rfind(':') + 1;
  return host.substr(start, host.size() - start - 1);
}

// Both IP versions keep the port in the same place.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

std::uint16_t port_of(const SocketAddress& address) noexcept {
  std::uint16_t port = 0;
  if (address.family() != AF_UNIX)
    std::memcpy(&port,
                reinterpret_cast<const char*>(&address.storage) + offsetof(sockaddr_in, sin_port),
                sizeof port);
  return ntohs(port);
}

SocketAddress at_port(SocketAddress address, std::uint16_t port) noexcept {
  port = htons(port);
  std::memcpy(reinterpret_cast<char*>(&address.storage) + offsetof(sockaddr_in, sin_port), &port,
              sizeof port);
  return address;
}

std::optional<SocketAddress> numeric_host(const std::string& host) {
  const auto parsed = parse_numeric(with_port(host, 0));
  if (!parsed || parsed->empty() || parsed->front().family() == AF_UNIX) return std::nullopt;
  return parsed->front();
}

bool is_valid_host(const std::string& host) {
  constexpr std::size_t longest_name = 254;
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
  };
  if (host.empty() || host.size() > longest_name) return false;
  return std::ranges::all_of(host, is_allowed) ||
         (words(host).size() == 1 && numeric_host(host).has_value());
}

bool is_wildcard_host(const std::string& host) {
  const auto address = numeric_host(host);
  return address && (host_of(*address) == "0.0.0.0" || host_of(*address) == "[::]");
}

bool is_loopback_host(const std::string& host) {
  const auto address = numeric_host(host);
  return address ? address->is_local() : normalized(host) == "localhost";
}

bool is_own_host(const std::string& host) {
  const auto address = numeric_host(host);
  if (!address) return false;
  const auto is_it = [text = host_of(*address)](const InterfaceAddress& entry) {
    return host_of(entry.address) == text;
  };
  return address->is_local() || std::ranges::any_of(interface_addresses(), is_it);
}

std::optional<std::string> host_of_interface(const std::string& name) {
  for (const InterfaceAddress& entry : interface_addresses()) {
    if (entry.name == name) return host_of(entry.address);
  }
  return std::nullopt;
}

std::vector<std::string> external_hosts() {
  std::vector<std::string> hosts;
  for (const InterfaceAddress& entry : interface_addresses()) {
    if (entry.is_running && !entry.address.is_local() && !is_link_local(entry.address))
      hosts.push_back(host_of(entry.address));
  }
  // These addresses are reserved for documentation, so only a default route leads to them.
  for (const char* nowhere : {"2001:db8::1", "203.0.113.1"}) {
    const auto address = numeric_host(nowhere);
    if (!address) continue;
    const auto source = host_towards(*address);
    const auto found = source ? std::ranges::find(hosts, *source) : hosts.end();
    if (found != hosts.end()) std::rotate(hosts.begin(), found, found + 1);
  }
  return hosts;
}

std::vector<std::string> wildcard_hosts() {
  const Fd socket(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  int only_ipv6 = 0;
  socklen_t size = sizeof only_ipv6;
  if (!socket || ::getsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, &size) != 0)
    return {"0.0.0.0"};
  if (only_ipv6 != 0) return {"0.0.0.0", "[::]"};
  return {"[::]"};
}

}  // namespace ferry::detail
