#include "transports/verbs/device/port_choice.hpp"

#include <sched.h>

#include <algorithm>

#include "core/gpu/driver.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr std::chrono::seconds list_lifetime{30};

int distance_in(const std::vector<NearDevice>& known, const std::string& device) {
  const auto found = std::ranges::find(known, device, &NearDevice::name);
  return found != known.end() ? static_cast<int>(found->distance) : INT_MAX;
}

}  // namespace

void PortChoice::refresh() {
  if (link_ports_ && listed_at_ != TimePoint() && Clock::now() - listed_at_ < list_lifetime) return;
  listed_at_ = Clock::now();
  const std::string& named = settings_.verbs_device;
  link_ports_ =
      usable_ports(settings_, named.empty() ? std::vector<std::string>() : std::vector{named});
  rail_ports_.clear();
  if (!settings_.rails.empty()) {
    if (auto named_ports = usable_ports(settings_, settings_.rails))
      rail_ports_ = std::move(*named_ports);
  } else if (settings_.uses_rails && named.empty() && link_ports_) {
    rail_ports_ = *link_ports_;
  }
}

Result<std::vector<Port>> PortChoice::for_links() {
  refresh();
  FERRY_TRY(std::vector<Port> ports, link_ports_);
  if (ports.size() == 1) return ports;
  const auto& near = distances(gpu::first_gpu_in_use());
  std::ranges::sort(ports, {}, [&near](const Port& port) {
    return std::tuple(~port.megabits, port.address.is_ethernet, distance_in(near, port.device),
                      port.name());
  });
  return ports;
}

// Unless it is named, a much slower port is taken for one of the management network.
std::vector<Port> PortChoice::for_rails(const Port& main) {
  refresh();
  std::vector<Port> ports = rail_ports_;
  std::erase_if(ports, [&](const Port& port) {
    return port.name() == main.name() ||
           (settings_.rails.empty() && (port.address.is_ethernet != main.address.is_ethernet ||
                                        port.megabits < main.megabits / 2));
  });
  std::ranges::sort(ports, {}, &Port::name);
  return ports;
}

int PortChoice::distance_to_gpu(const std::string& device, int gpu) {
  return distance_in(distances(gpu), device);
}

const std::vector<NearDevice>& PortChoice::distances(std::optional<int> gpu) {
  if (const auto known = distances_.find(gpu); known != distances_.end()) return known->second;
  if (!topology_) topology_.emplace(Topology::discover());
  if (!*topology_) return distances_[gpu];
  const Topology& topology = **topology_;
  auto near = gpu ? topology.near_gpu(gpu::driver().pci_address(*gpu))
                  : topology.near_core(::sched_getcpu());
  if (near) distances_[gpu] = std::move(*near);
  return distances_[gpu];
}

}  // namespace ferry::detail::verbs
