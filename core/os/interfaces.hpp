#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/os/address.hpp"

// This machine's network interfaces, and the parts of an IP address. A host is a name or an IP
// address. Those that these functions give have brackets around IPv6.

namespace ferry::detail {

/// An IPv4 address that arrived on an IPv6 socket is written as IPv4.
std::string host_of(const SocketAddress& address);

/// 0 for a Unix address.
std::uint16_t port_of(const SocketAddress& address) noexcept;
SocketAddress at_port(SocketAddress address, std::uint16_t port) noexcept;

/// Nothing if `host` is a name.
std::optional<SocketAddress> numeric_host(const std::string& host);

/// Whether `host` has the form of a name or of an IP address.
bool is_valid_host(const std::string& host);

/// Whether `host` stands for every interface.
bool is_wildcard_host(const std::string& host);

/// Whether `host` is loopback on every machine: such an IP address, or "localhost".
bool is_loopback_host(const std::string& host);

/// Whether `host` is loopback or the IP address of an interface here.
bool is_own_host(const std::string& host);

/// The IP address of the interface with that name, if there is one. IPv4 is preferred, and a
/// link-local address comes last.
std::optional<std::string> host_of_interface(const std::string& name);

/// The IP addresses at which other machines may reach this one. That of the default route is first.
std::vector<std::string> external_hosts();

/// What to listen on for every interface and both IP versions, or the one that this machine has.
/// It is two hosts, IPv4 first, where an IPv6 socket takes no IPv4 connections.
std::vector<std::string> wildcard_hosts();

}  // namespace ferry::detail
