#include "ferry/topology.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ostream>

#include "core/diagnostics/text.hpp"
#include "core/os/machine.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace detail {
namespace {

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
                              detail::as_ranges(cores()));
  }
  return detail::nearest_to(core->second, *machine_);
}

std::string detail::as_ranges(std::span<const int> numbers) {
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
