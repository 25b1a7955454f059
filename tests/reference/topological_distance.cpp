#include <sched.h>

#include "tests/support/topology.hpp"

namespace ferry::testing {
namespace {

Topology topology_of(const std::string& text) {
  return ok(Topology::from_xml(TextFile(text).path()));
}

/// The names in order, with each distance before the first device that has it.
std::string summary(Result<std::vector<NearDevice>> nearest) {
  std::string text;
  std::optional<Distance> distance;
  for (const NearDevice& device : ok(std::move(nearest))) {
    if (distance != device.distance) text += std::string(to_string(device.distance)) + ": ";
    distance = device.distance;
    text += device.name + ' ';
  }
  return text.substr(0, text.size() - 1);
}

/// Devices on the machine itself, as a guest sees them.
Topology guest(unsigned packages, const std::string& devices) {
  std::string parts;
  for (unsigned index = 0; index < packages; ++index) {
    parts += xml::part("Package", index, 0x11U << index, 1U << index, xml::memory_and_core(index));
  }
  const unsigned nodes = (1U << packages) - 1;
  return topology_of(xml::machine(nodes * 0x11, nodes, parts + xml::host_bridge("00-00", devices)));
}

}  // namespace

TEST_CASE("GPUs are listed in PCI bus order without the VGA of the BMC") {
  if (skipped_without_hwloc()) return;
  std::string listed;
  for (const Gpu& gpu : topology_of(gpu_server_xml()).gpus()) {
    listed += std::to_string(gpu.index) + ' ' + gpu.pci_address + ' ' + gpu.name + '\n';
  }
  CHECK(listed ==
        "0 0000:3b:00.0 A100\n1 0000:43:00.0 A100\n2 0000:8b:00.0 A100\n"
        "3 0000:d8:00.0 PCI device 10de:2230\n");
}

TEST_CASE("network and RDMA devices are listed nearest first for a GPU") {
  if (skipped_without_hwloc()) return;
  const Topology server = topology_of(gpu_server_xml());
  CHECK(summary(server.near_gpu(0)) ==
        "same_switch: mlx5_0 ib0 same_host_bridge: mlx5_1 ib1 same_numa_node: eth0 "
        "same_package: eth1 other_package: mlx5_2 ib2 mlx5_3 ib3");
  CHECK(
      summary(server.near_gpu(1)).starts_with("same_switch: mlx5_1 ib1 same_host_bridge: mlx5_0"));
  CHECK(summary(server.near_gpu(2)) ==
        "same_switch: mlx5_3 ib3 mlx5_2 ib2 other_package: eth0 mlx5_0 ib0 mlx5_1 ib1 eth1");
  CHECK(summary(server.near_gpu(3)).starts_with("same_package: mlx5_2 ib2 mlx5_3 ib3 other"));

  const auto nearest = ok(server.near_gpu(0));
  CHECK(nearest[0] ==
        NearDevice{"mlx5_0", NetworkKind::rdma, "0000:3c:00.0", Distance::same_switch});
  CHECK(nearest[1].kind == NetworkKind::network);
}

TEST_CASE("network and RDMA devices are listed nearest first for a core") {
  if (skipped_without_hwloc()) return;
  const Topology server = topology_of(gpu_server_xml());
  CHECK(server.cores() == std::vector{0, 1, 2, 3, 4, 5, 6, 7});
  CHECK(summary(server.near_core(5)) ==
        "same_numa_node: eth1 same_package: eth0 mlx5_0 ib0 mlx5_1 ib1 "
        "other_package: mlx5_2 ib2 mlx5_3 ib3");
  CHECK(summary(server.near_core(2)).starts_with("same_numa_node: mlx5_2 ib2 mlx5_3 ib3 other"));
}

TEST_CASE("a GPU is found by its PCI address as people and tools write it") {
  if (skipped_without_hwloc()) return;
  const Topology server = topology_of(gpu_server_xml());
  for (const char* address : {"0000:8b:00.0", "00000000:8B:00.0", "8B:00.0", " 0:8b:0.0\n"}) {
    CHECK(summary(server.near_gpu(address)) == summary(server.near_gpu(2)));
  }
  for (const char* address : {"", "2", "8b:00", "8b:00.", "8b.00.0", "0:0:8b:00.0", "8b:00.0x",
                              "-1:8b:00.0", "100000000:8b:00.0"}) {
    check_mentions(fails(server.near_gpu(address), Errc::invalid_argument), "not a PCI address");
  }
}

TEST_CASE("an address needs its domain only if several GPUs match it") {
  if (skipped_without_hwloc()) return;
  const Topology machine = guest(1, xml::pci("0002:00:00.0", "0302", "10de:20b0") +
                                        xml::pci("0001:00:00.0", "0302", "10de:20b0") +
                                        xml::pci("0003:00:01.0", "0302", "10de:20b0"));
  CHECK(machine.gpus()[0].pci_address == "0001:00:00.0");
  CHECK(ok(machine.near_gpu("00:01.0")).empty());
  CHECK(machine.near_gpu("00000002:00:00.0").ok());
  check_mentions(fails(machine.near_gpu("00:00.0"), Errc::invalid_argument), "needs its domain");
}

TEST_CASE("an unknown GPU or core is an error that lists those present") {
  if (skipped_without_hwloc()) return;
  const Topology server = topology_of(gpu_server_xml());
  for (const auto& result : {server.near_gpu(4), server.near_gpu(-1), server.near_gpu("01:00.0"),
                             server.near_gpu("0001:3b:00.0")}) {
    check_mentions(fails(result, Errc::not_found), "0 at 0000:3b:00.0, 1 at 0000:43:00.0");
  }
  check_mentions(fails(server.near_core(8), Errc::not_found), "present: 0-7");

  const Topology plain = guest(2, xml::pci("0000:00:02.0", "0300", "1002:515e"));
  check_mentions(fails(plain.near_gpu(0), Errc::not_found), "present: none");
  check_mentions(fails(plain.near_core(-1), Errc::not_found), "present: 0-1,4-5");
}

TEST_CASE("a device on no particular package is local only if there is just one") {
  if (skipped_without_hwloc()) return;
  const std::string nic = xml::pci("0000:00:03.0", "0200", "1af4:1041", xml::interface("eth0"));
  CHECK(summary(guest(1, nic).near_core(0)) == "same_numa_node: eth0");
  CHECK(summary(guest(2, nic).near_core(0)) == "same_machine: eth0");
}

TEST_CASE("discovery finds the core that the caller runs on") {
  if (skipped_without_hwloc()) return;
  CHECK(ok(Topology::discover()).near_core(::sched_getcpu()).ok());
}

}  // namespace ferry::testing
