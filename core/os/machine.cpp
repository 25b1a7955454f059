#include "core/os/machine.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

#ifdef FERRY_HAS_HWLOC
#include <hwloc.h>
extern "C" {  // This header has no extern "C" of its own.
#include <hwloc/plugins.h>
}
#endif

#include "core/diagnostics/text.hpp"
#include "core/os/fd.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {

#ifdef FERRY_HAS_HWLOC

namespace {

/// hwloc's only switch for its warnings is a variable that it reads once. This sets it for that one
/// read, and does so before `main`, because changing the environment would race with other threads.
[[maybe_unused]] const bool hwloc_is_quiet = [] {
  constexpr const char* variable = "HWLOC_HIDE_ERRORS";
  if (std::getenv(variable) != nullptr) return false;
  ::setenv(variable, "2", 1);
  const bool quiet = hwloc_hide_errors() == 2;
  ::unsetenv(variable);
  return quiet;
}();

using Tree = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

/// hwloc unloads its plugins with its last tree, and libpciaccess then leaks its table of names.
void keep_plugins_loaded() {
  static hwloc_topology_t never_destroyed = nullptr;
  [[maybe_unused]] static const int once = hwloc_topology_init(&never_destroyed);
}

Result<Tree> new_tree() {
  keep_plugins_loaded();
  hwloc_topology_t tree = nullptr;
  if (hwloc_topology_init(&tree) != 0) return os_error("cannot start hwloc");
  hwloc_topology_set_io_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // Otherwise a cpuset would hide the package that a device is attached to.
  hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // x86 moves the calling thread from core to core, gl connects to X servers, and the rest start
  // vendors' drivers, which may print and install signal handlers. It does no harm to name a
  // component that is not installed.
  for (const char* component : {"x86", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"}) {
    hwloc_topology_set_components(tree, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  return Tree(tree, hwloc_topology_destroy);
}

std::vector<hwloc_obj_t> all_of_type(const Tree& tree, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  hwloc_obj_t object = nullptr;
  while ((object = hwloc_get_next_obj_by_type(tree.get(), type, object)) != nullptr) {
    objects.push_back(object);
  }
  return objects;
}

Place place_of(const Tree& tree, hwloc_obj_t object) {
  Place place;
  for (; hwloc_obj_type_is_io(object->type) != 0; object = object->parent) {
    if (object->type != HWLOC_OBJ_BRIDGE) continue;
    place.bridges.insert(place.bridges.begin(), object->logical_index);
  }
  for (hwloc_obj_t node : all_of_type(tree, HWLOC_OBJ_NUMANODE)) {
    if (hwloc_bitmap_intersects(object->cpuset, node->cpuset) == 0) continue;
    place.numa_nodes.push_back(static_cast<int>(node->logical_index));
  }
  // The package is found by cpuset and not by ancestry, because with one package hwloc attaches the
  // devices to the machine itself.
  const auto packages = all_of_type(tree, HWLOC_OBJ_PACKAGE);
  if (packages.empty()) place.package = 0;
  for (hwloc_obj_t package : packages) {
    if (hwloc_bitmap_isincluded(object->cpuset, package->cpuset) == 0) continue;
    place.package = package->logical_index;
  }
  return place;
}

PciAddress address_of(hwloc_obj_t device) {
  const auto& pci = device->attr->pcidev;
  return {pci.domain, pci.bus, pci.dev, pci.func};
}

/// Decides by PCI class and vendor, which need no driver. The vendor tells a GPU from a BMC's VGA.
bool is_gpu(hwloc_obj_t device) {
  constexpr unsigned vga = 0x0300, three_d = 0x0302, other_display = 0x0380, accelerator = 0x1200;
  constexpr unsigned nvidia = 0x10de, amd = 0x1002, intel = 0x8086;
  constexpr unsigned es1000 = 0x515e;  // A console chip for servers, under AMD's vendor number.
  const auto& pci = device->attr->pcidev;
  switch (pci.class_id) {
    case three_d: return true;
    case accelerator: return pci.vendor_id == amd;
    case vga:
    case other_display:
      return pci.vendor_id == nvidia || pci.vendor_id == intel ||
             (pci.vendor_id == amd && pci.device_id != es1000);
    default: return false;
  }
}

std::string name_of_gpu(hwloc_obj_t device) {
  for (hwloc_obj_t child = device->io_first_child; child != nullptr; child = child->next_sibling) {
    if (const char* model = hwloc_obj_get_info_by_name(child, "GPUModel")) return printable(model);
  }
  if (const char* name = hwloc_obj_get_info_by_name(device, "PCIDevice")) return printable(name);
  const auto& pci = device->attr->pcidev;
  return fmt::format("PCI device {:04x}:{:04x}", pci.vendor_id, pci.device_id);
}

Machine machine_in(const Tree& tree) {
  Machine machine;
  for (hwloc_obj_t core : all_of_type(tree, HWLOC_OBJ_PU)) {
    machine.cores[static_cast<int>(core->os_index)] = place_of(tree, core);
  }
  for (hwloc_obj_t device : all_of_type(tree, HWLOC_OBJ_PCI_DEVICE)) {
    if (!is_gpu(device)) continue;
    machine.gpus.push_back({address_of(device), name_of_gpu(device), place_of(tree, device)});
  }
  for (hwloc_obj_t device : all_of_type(tree, HWLOC_OBJ_OS_DEVICE)) {
    const bool rdma = device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
    const bool network = device->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK;
    if ((!rdma && !network) || device->name == nullptr) continue;
    const bool on_pci = device->parent->type == HWLOC_OBJ_PCI_DEVICE;
    machine.network.push_back({on_pci ? std::optional(address_of(device->parent)) : std::nullopt,
                               rdma ? NetworkKind::rdma : NetworkKind::network,
                               printable(device->name), place_of(tree, device)});
  }
  std::ranges::sort(machine.gpus, {}, &Machine::GpuSite::address);
  std::ranges::sort(machine.network, {}, [](const Machine::NetworkSite& site) {
    return std::tuple(!site.address, site.address, site.kind != NetworkKind::rdma, site.name);
  });
  return machine;
}

/// hwloc could read the file, but would not say why it failed, and takes "-" for standard input.
Result<std::string> read_xml(const std::string& path) {
  constexpr std::size_t largest = 64 << 20;
  const std::string action = "cannot read the topology file " + in_quotes(path);
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return os_error(action, errno, Errc::invalid_argument);
  std::string text;
  std::array<char, 4096> block;
  while (text.size() <= largest) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return text;
    if (count > 0) text.append(block.data(), static_cast<std::size_t>(count));
    if (count < 0 && errno != EINTR) return os_error(action, errno, Errc::invalid_argument);
  }
  return make_error(Errc::invalid_argument, "{}: it is larger than {} MiB", action, largest >> 20);
}

/// hwloc 2.9 follows a null pointer for a DOCTYPE that names no DTD, as a web page's does, and for
/// an object that has a set without its `complete_` twin.
bool would_crash_hwloc(std::string_view xml) {
  while (!xml.empty()) {
    xml.remove_prefix(std::min(xml.find('<'), xml.size()));
    const std::string_view tag = xml.substr(0, xml.find('>'));
    xml.remove_prefix(tag.size());
    const auto has = [tag](std::string_view part) { return tag.find(part) != tag.npos; };
    if (tag.starts_with("<!DOCTYPE") && !has(".dtd")) return true;
    if (!tag.starts_with("<object")) continue;
    if (has("cpuset=") != has("complete_cpuset=")) return true;
    if (has("nodeset=") != has("complete_nodeset=")) return true;
  }
  return false;
}

}  // namespace

Result<Machine> this_machine() {
  FERRY_TRY(const Tree tree, new_tree());
  if (hwloc_topology_load(tree.get()) != 0) {
    // Not every failure of hwloc's sets errno.
    return Error(Errc::system, "hwloc could not discover this machine (lstopo shows why)");
  }
  return machine_in(tree);
}

Result<Machine> machine_in_file(const std::string& path) {
  FERRY_TRY(const std::string xml, read_xml(path));
  FERRY_TRY(const Tree tree, new_tree());
  const int size_with_terminator = static_cast<int>(xml.size() + 1);
  if (would_crash_hwloc(xml) ||
      hwloc_topology_set_xmlbuffer(tree.get(), xml.c_str(), size_with_terminator) != 0 ||
      hwloc_topology_load(tree.get()) != 0) {
    return make_error(Errc::invalid_argument, "{} is not an XML topology that hwloc {} can read",
                      in_quotes(path), HWLOC_VERSION);
  }
  return machine_in(tree);
}

#else

Result<Machine> this_machine() {
  return Error(Errc::unsupported, "Ferry was built without hwloc, which it needs for the topology");
}

Result<Machine> machine_in_file(const std::string& /*path*/) { return this_machine(); }

#endif

}  // namespace ferry::detail
