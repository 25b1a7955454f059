#include "transports/verbs/ports.hpp"

#include <netinet/in.h>
#include <sched.h>

#include <algorithm>
#include <bit>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/topology.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::verbs {
namespace {

std::string name_of(const DeviceHandle& device) { return ::ibv_get_device_name(device->device); }

Result<std::vector<DeviceHandle>> open_all() {
  int count = 0;
  const Owned<ibv_device*, ibv_free_device_list> list(::ibv_get_device_list(&count));
  if (!list || count == 0) return Error(Errc::unsupported, "there is no RDMA device");
  std::vector<DeviceHandle> opened;
  for (ibv_device* device : std::span(list.get(), static_cast<std::size_t>(count))) {
    // Their connections need a manager of their own.
    if (device->transport_type != IBV_TRANSPORT_IB) continue;
    if (DeviceHandle handle{::ibv_open_device(device)}) opened.push_back(std::move(handle));
  }
  if (opened.empty())
    return os_error("no InfiniBand or RoCE device can be opened", errno, Errc::unsupported);
  return opened;
}

std::vector<std::uint8_t> active_ports_of(ibv_context& device) {
  ibv_device_attr attributes{};
  ::ibv_query_device(&device, &attributes);
  std::vector<std::uint8_t> active;
  for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(&device, static_cast<std::uint8_t>(number), &port) == 0 &&
        port.state == IBV_PORT_ACTIVE)
      active.push_back(static_cast<std::uint8_t>(number));
  }
  return active;
}

Error all_ports_are_down(const std::vector<std::string>& names) {
  return make_error(Errc::unsupported, "every port of {} is down", joined(names, ", "));
}

void put_nearest_first(std::vector<DeviceHandle>& devices) {
  const auto nearest = Topology::discover().and_then(
      [](const Topology& topology) { return topology.near_core(::sched_getcpu()); });
  if (!nearest) return;
  const auto distance = [&nearest](const DeviceHandle& device) {
    return std::ranges::find(*nearest, name_of(device), &NearDevice::name) - nearest->begin();
  };
  std::swap(devices.front(), *std::ranges::min_element(devices, {}, distance));
}

/// An IPv4 address is the likeliest to be routed, and a link-local one the least.
int merit_of(const ibv_gid_entry& entry) {
  const auto address = std::bit_cast<in6_addr>(entry.gid);
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
  return IN6_IS_ADDR_V4MAPPED(&address) ? 3 : IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 2;
}

Result<ibv_gid_entry> choose_gid(ibv_context& device, std::uint8_t port,
                                 const ibv_port_attr& attributes,
                                 std::optional<std::uint8_t> wanted) {
  ibv_gid_entry best{};
  if (wanted || attributes.link_layer != IBV_LINK_LAYER_ETHERNET) {
    if (ibv_query_gid_ex(&device, port, wanted.value_or(0), &best, 0) == 0) return best;
    return make_error(Errc::unsupported, "its port has no GID {}", wanted.value_or(0));
  }
  for (int index = 0; index < std::min(attributes.gid_tbl_len, 256); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(&device, port, static_cast<unsigned>(index), &entry, 0) == 0 &&
        merit_of(entry) > merit_of(best))
      best = entry;
  }
  if (merit_of(best) > 0) return best;
  return Error(Errc::unsupported, "its port has no RoCE v2 address; verbs_gid picks another kind");
}

}  // namespace

Result<std::vector<std::string>> active_ports() {
  FERRY_TRY(const auto devices, open_all());
  std::vector<std::string> names;
  std::vector<std::string> ports;
  for (const DeviceHandle& device : devices) {
    names.push_back(name_of(device));
    for (const std::uint8_t port : active_ports_of(*device))
      ports.push_back(fmt::format("{}:{}", names.back(), port));
  }
  if (ports.empty()) return all_ports_are_down(names);
  return ports;
}

Result<DeviceHandle> open_device(const Settings& settings) {
  FERRY_TRY(auto devices, open_all());
  std::vector<std::string> names(devices.size());
  std::ranges::transform(devices, names.begin(), name_of);
  std::erase_if(devices, [&settings](const DeviceHandle& device) {
    return settings.verbs_device.empty()
               ? active_ports_of(*device).empty()
               : normalized(name_of(device)) != normalized(settings.verbs_device);
  });
  if (devices.empty() && settings.verbs_device.empty()) return all_ports_are_down(names);
  if (devices.empty())
    return make_error(Errc::unsupported, "there is no RDMA device {} (present: {})",
                      in_quotes(settings.verbs_device), joined(names, ", "));
  if (devices.size() > 1) put_nearest_first(devices);
  return std::move(devices.front());
}

Result<Port> choose_port(ibv_context& device, const Settings& settings) {
  const std::string name = ::ibv_get_device_name(device.device);
  const auto active = active_ports_of(device);
  if (active.empty()) return all_ports_are_down({name});
  const std::uint8_t number = settings.verbs_port.value_or(active.front());
  ibv_port_attr attributes{};
  if (std::ranges::count(active, number) == 0 || ibv_query_port(&device, number, &attributes) != 0)
    return make_error(Errc::unsupported, "port {} of {} is down or not there", number, name);
  const auto gid = choose_gid(device, number, attributes, settings.verbs_gid);
  if (!gid) return gid.error().within(name);
  const bool ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool by_gid =
      ethernet || settings.verbs_gid || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  std::uint32_t mtu = 128U << static_cast<unsigned>(attributes.active_mtu);
  if (settings.verbs_mtu != 0) mtu = std::min(mtu, static_cast<std::uint32_t>(settings.verbs_mtu));
  return Port{number,
              static_cast<std::uint8_t>(gid->gid_index),
              attributes.max_msg_sz,
              {std::bit_cast<std::array<std::uint8_t, 16>>(gid->gid), attributes.lid,
               static_cast<std::uint8_t>(ethernet), static_cast<std::uint8_t>(by_gid), mtu}};
}

}  // namespace ferry::detail::verbs
