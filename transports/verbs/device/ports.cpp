#include "transports/verbs/device/ports.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <bit>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::verbs {
namespace {

std::string name_of(const DeviceHandle& device) { return ::ibv_get_device_name(device->device); }

/// Opens the devices in `names`, or all if that is empty.
Result<std::vector<DeviceHandle>> open_all(const std::vector<std::string>& names = {}) {
  // Before Linux 5.12, a `fork` would leave the adapter writing to the child's copy of a page.
  if (::ibv_is_fork_initialized() == IBV_FORK_DISABLED) ::ibv_fork_init();
  int count = 0;
  const Owned<ibv_device*, ibv_free_device_list> list(::ibv_get_device_list(&count));
  if (!list || count == 0) return Error(Errc::unsupported, "there is no RDMA device");
  std::vector<DeviceHandle> opened;
  std::vector<std::string> present;
  std::vector<std::string> reasons;
  for (ibv_device* device : std::span(list.get(), static_cast<std::size_t>(count))) {
    const std::string& name = present.emplace_back(::ibv_get_device_name(device));
    if (!names.empty() && std::ranges::count(names, normalized(name), normalized) == 0) continue;
    if (device->transport_type != IBV_TRANSPORT_IB) {
      reasons.push_back(name + " is neither InfiniBand nor RoCE, as iWARP and EFA are not");
    } else if (DeviceHandle handle{::ibv_open_device(device)}) {
      opened.push_back(std::move(handle));
    } else {
      const int cause = errno;
      reasons.push_back(os_error("cannot open " + name, cause).message());
    }
  }
  if (!opened.empty()) return opened;
  if (!reasons.empty()) return Error(Errc::unsupported, joined(reasons, "; "));
  return make_error(Errc::unsupported, "there is no RDMA device {} (present: {})",
                    in_quotes(joined(names, ", ")), joined(present, ", "));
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

/// The fields have one bit for each width, and for each speed of a lane.
std::uint32_t megabits_of(const ibv_port_attr& port) {
  constexpr std::array<std::uint32_t, 9> lanes{1, 4, 8, 12, 2};
  constexpr std::array<std::uint32_t, 9> speeds{2'500,  5'000,  10'000, 10'000,
                                                14'000, 25'000, 50'000, 100'000};
  return lanes.at(static_cast<std::size_t>(std::countr_zero(port.active_width))) *
         speeds.at(static_cast<std::size_t>(std::countr_zero(port.active_speed)));
}

/// The top bit of a key only says whether the port is a full member.
Result<std::uint16_t> pkey_index(ibv_context& device, std::uint8_t port,
                                 std::optional<std::uint16_t> wanted) {
  if (!wanted) return std::uint16_t{0};
  constexpr unsigned full_member = 0x8000;
  for (const unsigned key : {*wanted | full_member, *wanted & ~full_member}) {
    const int index = ::ibv_get_pkey_index(&device, port, htons(static_cast<std::uint16_t>(key)));
    if (index >= 0) return static_cast<std::uint16_t>(index);
  }
  return make_error(Errc::unsupported, "its port is not in the partition {:#06x}", *wanted);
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

Result<DeviceHandle> open_device(const std::string& name) {
  FERRY_TRY(auto devices, open_all({name}));
  return std::move(devices.front());
}

// Nothing tells the length of a peer's prefix, so the usual ones are assumed.
bool PortAddress::shares_subnet_with(const PortAddress& other) const noexcept {
  const auto address = std::bit_cast<in6_addr>(gid);
  const std::ptrdiff_t prefix = IN6_IS_ADDR_V4MAPPED(&address) ? 15 : 8;
  return is_ethernet == other.is_ethernet &&
         std::equal(gid.begin(), gid.begin() + prefix, other.gid.begin());
}

Result<std::vector<Port>> usable_ports(const Settings& settings,
                                       const std::vector<std::string>& names) {
  FERRY_TRY(const auto devices, open_all(names));
  std::vector<Port> ports;
  std::vector<std::string> down;
  std::vector<std::string> reasons;
  for (const DeviceHandle& device : devices) {
    auto numbers = active_ports_of(*device);
    if (numbers.empty()) down.push_back(name_of(device));
    if (!numbers.empty() && settings.verbs_port) numbers = {*settings.verbs_port};
    for (const std::uint8_t number : numbers) {
      auto port = query_port(*device, number, settings);
      port ? ports.push_back(std::move(*port)) : reasons.push_back(port.error().message());
    }
  }
  if (!ports.empty()) return ports;
  if (!down.empty()) reasons.push_back(all_ports_are_down(down).message());
  return Error(Errc::unsupported, joined(reasons, "; "));
}

Result<Port> query_port(ibv_context& device, std::uint8_t number, const Settings& settings) {
  const std::string name = ::ibv_get_device_name(device.device);
  ibv_port_attr attributes{};
  if (ibv_query_port(&device, number, &attributes) != 0 || attributes.state != IBV_PORT_ACTIVE)
    return make_error(Errc::unsupported, "port {} of {} is down or not there", number, name);
  const auto gid = choose_gid(device, number, attributes, settings.verbs_gid);
  if (!gid) return gid.error().within(name);
  const auto partition = pkey_index(device, number, settings.verbs_pkey);
  if (!partition) return partition.error().within(name);
  const bool ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool by_gid =
      ethernet || settings.verbs_gid || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  std::uint32_t mtu = 128U << static_cast<unsigned>(attributes.active_mtu);
  if (settings.verbs_mtu != 0) mtu = std::min(mtu, static_cast<std::uint32_t>(settings.verbs_mtu));
  return Port{name,
              number,
              static_cast<std::uint8_t>(gid->gid_index),
              *partition,
              attributes.max_msg_sz,
              megabits_of(attributes),
              {std::bit_cast<std::array<std::uint8_t, 16>>(gid->gid), attributes.lid,
               static_cast<std::uint8_t>(ethernet), static_cast<std::uint8_t>(by_gid), mtu}};
}

}  // namespace ferry::detail::verbs
