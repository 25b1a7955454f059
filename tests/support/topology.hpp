#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "ferry/topology.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {

/// Has the test skipped if this is true. Return from it then.
inline bool skipped_without_hwloc() {
  const auto topology = Topology::discover();
  if (topology || topology.error().code() != Errc::unsupported) return false;
  skip(topology.error().message());
  return true;
}

/// A temporary file with the given text.
class TextFile {
 public:
  explicit TextFile(const std::string& text)
      : path_(std::filesystem::temp_directory_path() / "ferry-test-XXXXXX") {
    REQUIRE(::close(::mkstemp(path_.data())) == 0);
    std::ofstream(path_) << text;
  }
  TextFile(const TextFile&) = delete;
  TextFile& operator=(const TextFile&) = delete;
  ~TextFile() { ::unlink(path_.c_str()); }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// The pieces of hwloc's XML format.
namespace xml {

using Text = const std::string&;

inline std::string object(Text type, Text attributes, Text children = "") {
  return "<object type=\"" + type + "\" " + attributes + ">\n" + children + "</object>\n";
}

/// `cpus` and `nodes` are bit masks.
inline std::string part(Text type, unsigned index, unsigned cpus, unsigned nodes,
                        Text children = "") {
  std::ostringstream attributes;
  attributes << "os_index=\"" << index << '"' << std::hex;
  for (const char* prefix : {" ", " complete_"}) {
    attributes << prefix << "cpuset=\"0x" << cpus << '"' << prefix << "nodeset=\"0x" << nodes
               << '"';
  }
  return object(type, attributes.str(), children);
}

/// The memory of NUMA node `node`, and a core whose two threads are `node` and `node + 4`.
inline std::string memory_and_core(unsigned node) {
  const unsigned bit = 1U << node;
  return part("NUMANode", node, bit * 0x11, bit) +
         part("Core", node, bit * 0x11, bit,
              part("PU", node, bit, bit) + part("PU", node + 4, bit << 4, bit));
}

inline std::string numa_group(unsigned node, Text devices = "") {
  return part("Group", node, 0x11U << node, 1U << node, memory_and_core(node) + devices);
}

inline std::string machine(unsigned cpus, unsigned nodes, Text children) {
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
         "<topology version=\"2.0\">\n" +
         part("Machine", 0, cpus, nodes, children) + "</topology>\n";
}

inline std::string pci_attributes(Text address, Text pci_class, Text id) {
  return "pci_busid=\"" + address + "\" pci_type=\"" + pci_class + " [" + id + "] [0000:0000] 00\"";
}

inline std::string pci(Text address, Text pci_class, Text id, Text children = "") {
  return object("PCIDev", pci_attributes(address, pci_class, id), children);
}

inline std::string host_bridge(Text buses, Text children) {
  return object("Bridge", R"(bridge_type="0-1" bridge_pci="0000:[)" + buses + "]\"", children);
}

/// A root port, or a port of a switch.
inline std::string port(Text address, Text buses, Text children) {
  return object("Bridge",
                R"(bridge_type="1-1" bridge_pci="0000:[)" + buses + "]\" " +
                    pci_attributes("0000:" + address, "0604", "10b5:8747"),
                children);
}

inline std::string interface(Text name) {
  return object("OSDev", R"(osdev_type="2" name=")" + name + '"');
}

inline std::string rdma_device(Text name) {
  return object("OSDev", R"(osdev_type="3" name=")" + name + '"');
}

/// An InfiniBand adapter, with the interface ibN and the RDMA device mlx5_N.
inline std::string adapter(Text address, Text number) {
  return pci("0000:" + address, "0207", "15b3:101b",
             interface("ib" + number) + rdma_device("mlx5_" + number));
}

inline std::string gpu(Text address) {
  return pci("0000:" + address, "0302", "10de:20b0", R"(<info name="PCIDevice" value="A100"/>)");
}

}  // namespace xml

/// Two packages of two NUMA nodes. Node N has the cores N and N + 4.
///
///   package 0  node 0  host bridge  BMC; eth0
///                      host bridge  switch: GPU 3b, adapter 0; switch: GPU 43, adapter 1
///              node 1  host bridge  eth1
///   package 1  node 2  host bridge  switch: adapter 2, inner switch: GPU 8b, adapter 3
///              node 3  host bridge  GPU d8, of the VGA class and without a name
inline std::string gpu_server_xml() {
  using namespace xml;
  const std::string onboard = host_bridge(
      "00-02",
      port("00:1c.0", "01-01", pci("0000:01:00.0", "0300", "1a03:2000")) +
          port("00:1d.0", "02-02", pci("0000:02:00.0", "0200", "8086:1521", interface("eth0"))));
  const std::string first_switch = port(
      "39:00.0", "3a-3c",
      port("3a:00.0", "3b-3b", gpu("3b:00.0")) + port("3a:01.0", "3c-3c", adapter("3c:00.0", "0")));
  const std::string second_switch = port(
      "41:00.0", "42-44",
      port("42:00.0", "43-43", gpu("43:00.0")) + port("42:01.0", "44-44", adapter("44:00.0", "1")));
  const std::string inner_switch = port(
      "89:00.0", "8a-8c",
      port("8a:00.0", "8b-8b", gpu("8b:00.0")) + port("8a:01.0", "8c-8c", adapter("8c:00.0", "3")));
  const std::string outer_switch = port(
      "86:00.0", "87-8c",
      port("87:00.0", "88-88", adapter("88:00.0", "2")) + port("87:01.0", "89-8c", inner_switch));
  const std::string node0 =
      numa_group(0, onboard + host_bridge("38-44", port("38:00.0", "39-3c", first_switch) +
                                                       port("38:02.0", "41-44", second_switch)));
  const std::string node1 = numa_group(
      1, host_bridge("5e-5e", pci("0000:5e:00.0", "0200", "8086:1572", interface("eth1"))));
  const std::string node2 =
      numa_group(2, host_bridge("85-8c", port("85:00.0", "86-8c", outer_switch)));
  const std::string node3 =
      numa_group(3, host_bridge("d8-d8", pci("0000:d8:00.0", "0300", "10de:2230")));
  return machine(
      0xff, 0xf,
      part("Package", 0, 0x33, 0x3, node0 + node1) + part("Package", 1, 0xcc, 0xc, node2 + node3));
}

}  // namespace ferry::testing
