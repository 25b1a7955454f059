#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <memory>
#include <vector>

#include "core/config/settings.hpp"

// Choosing a device, and the address of its port.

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

/// The one that the settings name, or else the nearest to this core that has an active port.
Result<DeviceHandle> open_device(const Settings& settings);

/// How a peer reaches a port. It goes on the wire.
struct PortAddress {
  std::array<std::uint8_t, 16> gid;
  std::uint16_t lid;
  std::uint8_t is_ethernet;
  std::uint8_t by_gid;
  std::uint32_t mtu;  ///< In bytes.
};

struct Port {
  std::uint8_t number;
  std::uint8_t gid_index;
  std::uint32_t largest_message;
  PortAddress address;
};

/// As the port is now.
Result<Port> choose_port(ibv_context& device, const Settings& settings);

}  // namespace ferry::detail::verbs
