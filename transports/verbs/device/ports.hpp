#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <memory>
#include <vector>

#include "core/config/settings.hpp"

// The machine's RDMA ports, and their addresses.

namespace ferry::detail::verbs {

/// Owns an object of libibverbs.
template <class T, auto Destroy>
struct Destroyer {
  void operator()(T* object) const noexcept { Destroy(object); }
};
template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Destroyer<T, Destroy>>;

using DeviceHandle = Owned<ibv_context, ibv_close_device>;

/// Each active port as "device:port", or why there is none.
Result<std::vector<std::string>> active_ports();

Result<DeviceHandle> open_device(const std::string& name);

/// How a peer reaches a port. It goes on the wire.
struct PortAddress {
  friend auto operator<=>(const PortAddress&, const PortAddress&) = default;

  /// Whether the two have one link layer, and addresses that suggest one network.
  [[nodiscard]] bool shares_subnet_with(const PortAddress& other) const noexcept;

  std::array<std::uint8_t, 16> gid;
  std::uint16_t lid;
  std::uint8_t is_ethernet;
  std::uint8_t by_gid;
  std::uint32_t mtu;  ///< In bytes.
};

struct Port {
  [[nodiscard]] std::string name() const { return device + ':' + std::to_string(number); }

  std::string device;
  std::uint8_t number;
  std::uint8_t gid_index;
  std::uint16_t pkey_index;
  std::uint32_t largest_message;
  std::uint32_t megabits;  ///< Per second.
  PortAddress address;
};

/// The ports that work with these settings, on the devices in `names`, or on any if that is empty.
/// There is at least one.
Result<std::vector<Port>> usable_ports(const Settings& settings,
                                       const std::vector<std::string>& names);

/// As the port is now.
Result<Port> query_port(ibv_context& device, std::uint8_t number, const Settings& settings);

}  // namespace ferry::detail::verbs
