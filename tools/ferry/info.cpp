#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ferry/ferry.hpp"
#include "ferry/topology.hpp"
#include "tools/ferry/commands.hpp"

namespace ferry::tools {
namespace {

using Json = nlohmann::ordered_json;

using Nearest = std::vector<NearDevice>;

/// Cores that have the same devices at the same distances.
struct CoreGroup {
  std::vector<int> cores;
  Nearest nearest;
};

std::vector<CoreGroup> core_groups(const Topology& topology) {
  std::vector<CoreGroup> groups;
  for (const int core : topology.cores()) {
    Nearest nearest = topology.near_core(core).expect("look up a listed core");
    const auto same = std::ranges::find(groups, nearest, &CoreGroup::nearest);
    if (same == groups.end()) {
      groups.push_back({{core}, std::move(nearest)});
    } else {
      same->cores.push_back(core);
    }
  }
  return groups;
}

Nearest nearest_to(const Gpu& gpu, const Topology& topology) {
  return topology.near_gpu(gpu.index).expect("look up a listed GPU");
}

Json json_of(const Nearest& nearest) {
  Json list = Json::array();
  for (const NearDevice& device : nearest) {
    list.push_back({{"name", device.name},
                    {"kind", to_string(device.kind)},
                    {"pci_address", device.pci_address.empty() ? Json() : Json(device.pci_address)},
                    {"distance", to_string(device.distance)}});
  }
  return list;
}

Json json_of(const Result<Topology>& topology) {
  Json section{{"available", topology.ok()},
               {"reason", topology ? Json() : Json(topology.error().message())},
               {"gpus", Json::array()},
               {"core_groups", Json::array()}};
  if (!topology) return section;
  for (const Gpu& gpu : topology->gpus()) {
    section["gpus"].push_back({{"index", gpu.index},
                               {"pci_address", gpu.pci_address},
                               {"name", gpu.name},
                               {"nearest", json_of(nearest_to(gpu, *topology))}});
  }
  for (const CoreGroup& group : core_groups(*topology)) {
    section["core_groups"].push_back({{"cores", group.cores}, {"nearest", json_of(group.nearest)}});
  }
  return section;
}

/// A line for each distance.
void print_nearest(const Nearest& nearest) {
  if (nearest.empty()) std::cout << "    no network or RDMA device\n";
  for (auto device = nearest.begin(); device != nearest.end();) {
    const Distance distance = device->distance;
    std::vector<std::string> names;
    for (; device != nearest.end() && device->distance == distance; ++device) {
      names.push_back(device->name + (device->kind == NetworkKind::rdma ? " (RDMA)" : ""));
    }
    std::cout << fmt::format("    {:<17} {}\n", to_string(distance), fmt::join(names, ", "));
  }
}

void print_topology(const Result<Topology>& topology) {
  std::cout << "\nTopology (network devices, nearest first)\n";
  if (!topology) {
    std::cout << fmt::format("  unavailable: {}\n", topology.error().message());
    return;
  }
  for (const Gpu& gpu : topology->gpus()) {
    std::cout << fmt::format("  GPU {} at {}: {}\n", gpu.index, gpu.pci_address, gpu.name);
    print_nearest(nearest_to(gpu, *topology));
  }
  for (const CoreGroup& group : core_groups(*topology)) {
    std::cout << fmt::format("  Cores {}\n", detail::as_ranges(group.cores));
    print_nearest(group.nearest);
  }
}

void print_json(const Context& context, const Result<Topology>& topology) {
  Json info{
      {"version", version()}, {"caf_version", caf_version()}, {"wire_version", wire_version()}};
  for (const Setting& setting : context.settings()) {
    info["config"][setting.name] = {{"value", setting.value}, {"origin", setting.origin}};
  }
  for (const TransportInfo& transport : context.transports()) {
    info["transports"].push_back(
        {{"name", transport.name},
         {"usable", !transport.unusable},
         {"devices", transport.devices},
         {"reason", transport.unusable ? Json(*transport.unusable) : Json()}});
  }
  const auto gpus = gpu_names();
  info["cuda"] = {{"usable", gpus.ok()},
                  {"devices", gpus ? Json(*gpus) : Json::array()},
                  {"reason", gpus ? Json() : Json(gpus.error().message())}};
  info["topology"] = json_of(topology);
  std::cout << info.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void print_text(const Context& context, const Result<Topology>& topology) {
  std::cout << fmt::format("Ferry {} (wire version {}, CAF {})\n\nTransports\n", version(),
                           wire_version(), caf_version());
  for (const TransportInfo& transport : context.transports()) {
    std::cout << (transport.unusable
                      ? fmt::format("  {:<5} unusable: {}\n", transport.name, *transport.unusable)
                      : fmt::format("  {:<5} usable: {}\n", transport.name,
                                    fmt::join(transport.devices, ", ")));
  }
  std::cout << "\nGPU memory\n";
  const auto gpus = gpu_names();
  if (!gpus) std::cout << fmt::format("  {}\n", gpus.error().message());
  for (std::size_t index = 0; gpus && index < gpus->size(); ++index)
    std::cout << fmt::format("  cuda:{}  {}\n", index, (*gpus)[index]);
  print_topology(topology);
  std::cout << "\nConfig (set with FERRY_<NAME>)\n";
  for (const Setting& setting : context.settings()) {
    std::cout << fmt::format("  {:<24} {:<10} {:<12} {}\n", setting.name, setting.value,
                             setting.origin, setting.description);
  }
}

}  // namespace

Result<void> show_info(bool json, const std::optional<std::string>& topology_file) {
  const auto topology = topology_file ? Topology::from_xml(*topology_file) : Topology::discover();
  if (!topology && topology.error().code() == Errc::invalid_argument) return topology.error();
  FERRY_TRY(const Context context, Context::create());
  json ? print_json(context, topology) : print_text(context, topology);
  return {};
}

}  // namespace ferry::tools
