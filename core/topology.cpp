#include "ferry/topology.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <map>
#include <optional>
#include <ostream>
#include <tuple>

#ifdef FERRY_HAS_HWLOC
#include <hwloc.h>
extern "C" {  // This header does not say so itself.
#include <hwloc/plugins.h>
}
#endif

#include "core/error.hpp"
#include "core/fd.hpp"
#include "core/text.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace detail {

struct PciAddress {
  std::uint32_t domain, bus, device, function;

  [[nodiscard]] std::string text() const {
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
  }
  friend auto operator<=>(const PciAddress&, const PciAddress&) = default;
};

/// What something is attached to.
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

namespace {

#ifdef FERRY_HAS_HWLOC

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
  if (hwloc_topology_init(&tree) != 0) return os_error("start hwloc");
  hwloc_topology_set_io_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // Otherwise a cpuset would hide the package that a device is attached to.
  hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // x86 moves the calling thread from core to core, gl connects to X servers, and the rest start
  // vendors' drivers, which may print and install signal handlers. An absent one is no matter.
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
  // By cpuset and not by ancestry: with one package, hwloc hangs the devices on the machine.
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

/// By class and vendor, which need no driver. The vendor tells a GPU from the VGA of a BMC.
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
  const std::string action = "read the topology file " + in_quotes(path);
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

std::ptrdiff_t shared_bridges(const Place& one, const Place& other) {
  return std::ranges::mismatch(one.bridges, other.bridges).in1 - one.bridges.begin();
}

Distance distance_between(const Place& one, const Place& other) {
  const auto bridges = shared_bridges(one, other);
  if (bridges > 0) return bridges > 1 ? Distance::same_switch : Distance::same_host_bridge;
  if (!one.package || !other.package) return Distance::same_machine;
  if (one.package != other.package) return Distance::other_package;
  return one.numa_nodes == other.numa_nodes ? Distance::same_numa_node : Distance::same_package;
}

std::vector<NearDevice> nearest_to(const Place& origin, const Machine& machine) {
  // Where switches are nested, the inner one is nearer. A multimap keeps ties in their order.
  std::multimap<std::pair<Distance, std::ptrdiff_t>, NearDevice> ranked;
  for (const Machine::NetworkSite& site : machine.network) {
    const Distance distance = distance_between(origin, site.place);
    ranked.emplace(
        std::pair(distance, -shared_bridges(origin, site.place)),
        NearDevice{site.name, site.kind, site.address ? site.address->text() : "", distance});
  }
  std::vector<NearDevice> nearest;
  nearest.reserve(ranked.size());
  for (auto& [rank, device] : ranked) nearest.push_back(std::move(device));
  return nearest;
}

/// Reads "domain:bus:device.function".
std::optional<PciAddress> parse_pci_address(std::string_view text) {
  std::array<std::uint32_t, 4> fields{};
  std::string_view separators = "::.";
  for (std::uint32_t& field : fields) {
    const auto [stop, failure] = std::from_chars(text.data(), text.data() + text.size(), field, 16);
    text.remove_prefix(static_cast<std::size_t>(stop - text.data()));
    if (failure != std::errc() || text.substr(0, 1) != separators.substr(0, 1)) return std::nullopt;
    if (text.empty()) break;
    text.remove_prefix(1);
    separators.remove_prefix(1);
  }
  return PciAddress{fields[0], fields[1], fields[2], fields[3]};
}

Error gpu_error(Errc code, std::string_view what, const Topology& topology) {
  std::vector<std::string> present;
  for (const Gpu& gpu : topology.gpus()) {
    present.push_back(fmt::format("{} at {}", gpu.index, gpu.pci_address));
  }
  return make_error(code, "{} (present: {})", what,
                    present.empty() ? "none" : joined(present, ", "));
}

}  // namespace
}  // namespace detail

Topology::Topology(detail::Machine machine)
    : machine_(std::make_shared<const detail::Machine>(std::move(machine))) {}

Result<Topology> Topology::discover() {
  FERRY_TRY(detail::Machine machine, detail::this_machine());
  return Topology(std::move(machine));
}

Result<Topology> Topology::from_xml(const std::string& path) {
  FERRY_TRY(detail::Machine machine, detail::machine_in_file(path));
  return Topology(std::move(machine));
}

std::vector<Gpu> Topology::gpus() const {
  std::vector<Gpu> list;
  list.reserve(machine_->gpus.size());
  for (const auto& site : machine_->gpus) {
    list.push_back({static_cast<int>(list.size()), site.address.text(), site.name});
  }
  return list;
}

std::vector<int> Topology::cores() const {
  std::vector<int> list;
  list.reserve(machine_->cores.size());
  for (const auto& [os_index, place] : machine_->cores) list.push_back(os_index);
  return list;
}

Result<std::vector<NearDevice>> Topology::near_gpu(int index) const {
  if (index < 0 || std::cmp_greater_equal(index, machine_->gpus.size())) {
    return detail::gpu_error(Errc::not_found, fmt::format("there is no GPU {}", index), *this);
  }
  return detail::nearest_to(machine_->gpus[static_cast<std::size_t>(index)].place, *machine_);
}

Result<std::vector<NearDevice>> Topology::near_gpu(std::string_view pci_address) const {
  const std::string text(detail::trimmed(pci_address));
  const std::string quoted = detail::in_quotes(pci_address);
  const bool any_domain = std::ranges::count(text, ':') == 1;
  auto wanted = detail::parse_pci_address(any_domain ? "0:" + text : text);
  if (!wanted) {
    return detail::gpu_error(Errc::invalid_argument,
                             quoted + " is not a PCI address such as 0000:3b:00.0", *this);
  }
  const detail::Place* found = nullptr;
  for (const auto& site : machine_->gpus) {
    if (any_domain) wanted->domain = site.address.domain;
    if (site.address != *wanted) continue;
    if (found != nullptr) {
      return detail::gpu_error(Errc::invalid_argument,
                               quoted + " needs its domain, because several GPUs match it", *this);
    }
    found = &site.place;
  }
  if (found != nullptr) return detail::nearest_to(*found, *machine_);
  return detail::gpu_error(Errc::not_found, "there is no GPU at " + quoted, *this);
}

Result<std::vector<NearDevice>> Topology::near_core(int os_index) const {
  const auto core = machine_->cores.find(os_index);
  if (core == machine_->cores.end()) {
    return detail::make_error(Errc::not_found, "there is no core {} (present: {})", os_index,
                              as_ranges(cores()));
  }
  return detail::nearest_to(core->second, *machine_);
}

std::string as_ranges(std::span<const int> numbers) {
  std::vector<std::string> ranges;
  for (auto first = numbers.begin(); first != numbers.end();) {
    auto last = first;
    while (last + 1 != numbers.end() && last[1] == std::int64_t{*last} + 1) ++last;
    ranges.push_back(first == last ? std::to_string(*first) : fmt::format("{}-{}", *first, *last));
    first = last + 1;
  }
  return detail::joined(ranges, ",");
}

std::string_view to_string(Distance distance) noexcept {
  switch (distance) {
    case Distance::same_switch: return "same_switch";
    case Distance::same_host_bridge: return "same_host_bridge";
    case Distance::same_numa_node: return "same_numa_node";
    case Distance::same_package: return "same_package";
    case Distance::same_machine: return "same_machine";
    case Distance::other_package: return "other_package";
  }
  return "unknown";
}

std::string_view to_string(NetworkKind kind) noexcept {
  return kind == NetworkKind::rdma ? "rdma" : "network";
}

std::ostream& operator<<(std::ostream& out, Distance distance) {
  return out << to_string(distance);
}

std::ostream& operator<<(std::ostream& out, NetworkKind kind) { return out << to_string(kind); }

}  // namespace ferry
