#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/result.hpp"

// Which network devices are nearest to a GPU or a core. docs/topology.md is the guide.

namespace ferry {

/// The smallest part of a machine that two things share. Nearer compares as less.
enum class Distance : std::uint8_t {
  same_switch,
  same_host_bridge,
  same_numa_node,
  same_package,
  same_machine,  ///< The topology does not say which package one of them is on.
  other_package,
};

enum class NetworkKind : std::uint8_t { network, rdma };

/// The names as they are spelled above.
std::string_view to_string(Distance distance) noexcept;
std::string_view to_string(NetworkKind kind) noexcept;
std::ostream& operator<<(std::ostream& out, Distance distance);
std::ostream& operator<<(std::ostream& out, NetworkKind kind);

struct Gpu {
  int index;                ///< In PCI bus order, over the GPUs of all vendors.
  std::string pci_address;  ///< Such as "0000:3b:00.0".
  std::string name;
};

/// A network interface or an RDMA device, seen from a GPU or a core.
struct NearDevice {
  std::string name;  ///< Such as "eth0" or "mlx5_0".
  NetworkKind kind;
  std::string pci_address;  ///< Empty if it has none.
  Distance distance;

  friend bool operator==(const NearDevice&, const NearDevice&) = default;
};

namespace detail {
struct Machine;

/// Ascending numbers in the form "0-3,8,10-11".
std::string as_ranges(std::span<const int> numbers);
}  // namespace detail

/// A snapshot of where a machine's GPUs, cores and network devices are. Cheap to copy, and safe to
/// share between threads. In a build without hwloc, making one is `unsupported`.
class Topology {
 public:
  static Result<Topology> discover();

  /// Reads what `lstopo FILE.xml` wrote. A missing or invalid file is `invalid_argument`.
  static Result<Topology> from_xml(const std::string& path);

  // A move copies, so that a topology is never left without its machine.
  Topology(const Topology&) = default;
  Topology& operator=(const Topology&) = default;

  [[nodiscard]] std::vector<Gpu> gpus() const;

  /// The operating system's numbers for the hardware threads, as `taskset` takes them, ascending.
  [[nodiscard]] std::vector<int> cores() const;

  /// Every network and RDMA device, nearest first; ties go by PCI address, then RDMA first, then by
  /// name. A GPU or a core that is not there is `not_found`. `index` is a `Gpu`'s, and not CUDA's
  /// or a `Device`'s: for those, pass the address from `cudaDeviceGetPCIBusId`.
  Result<std::vector<NearDevice>> near_gpu(int index) const;
  Result<std::vector<NearDevice>> near_core(int os_index) const;

  /// The address may be in any case, and have a domain of up to 8 digits or none.
  Result<std::vector<NearDevice>> near_gpu(std::string_view pci_address) const;

 private:
  explicit Topology(detail::Machine machine);

  std::shared_ptr<const detail::Machine> machine_;
};

}  // namespace ferry
