#pragma once

#include <cstdint>
#include <string>

#include "core/os/address.hpp"

// This machine's names and addresses.

namespace ferry::detail {

std::string own_host_name();

/// The IP address that this machine would send from to reach `peer`. No packet is sent.
Result<std::string> host_towards(const SocketAddress& peer);

/// "host:port", with brackets around an IPv6 address that has none.
std::string with_port(const std::string& host, std::uint16_t port);

/// For an address as `SocketAddress::to_string` writes it.
inline bool is_loopback(std::string_view address) noexcept {
  return address.starts_with("127.") || address.starts_with("[::1]");
}

}  // namespace ferry::detail
