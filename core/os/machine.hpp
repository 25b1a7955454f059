#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/diagnostics/error.hpp"
#include "ferry/topology.hpp"

// The machine's layout as hwloc reports it. `Topology` computes distances from this.

namespace ferry::detail {

struct PciAddress {
  std::uint32_t domain, bus, device, function;

  [[nodiscard]] std::string text() const {
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
  }
  friend auto operator<=>(const PciAddress&, const PciAddress&) = default;
};

/// Where a core or a device is attached.
struct Place {
  std::optional<unsigned> package;
  std::vector<int> numa_nodes;
  std::vector<unsigned> bridges;  ///< From the host bridge down.
};

/// What Ferry keeps of hwloc's tree.
struct Machine {
  struct GpuSite {
    PciAddress address;
    std::string name;
    Place place;
  };
  struct NetworkSite {
    std::optional<PciAddress> address;
    NetworkKind kind;
    std::string name;
    Place place;
  };

  std::vector<GpuSite> gpus;         ///< By address.
  std::vector<NetworkSite> network;  ///< In the order that breaks ties.
  std::map<int, Place> cores;
};

/// These are `unsupported` in a build without hwloc.
Result<Machine> this_machine();
Result<Machine> machine_in_file(const std::string& path);

}  // namespace ferry::detail
