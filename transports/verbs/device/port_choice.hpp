#pragma once

#include <map>
#include <optional>

#include "ferry/topology.hpp"
#include "transports/verbs/device/ports.hpp"

namespace ferry::detail::verbs {

/// Which ports a worker uses. It remembers the list for a while, since making it opens every
/// device.
class PortChoice {
 public:
  explicit PortChoice(const Settings& settings) noexcept : settings_(settings) {}

  /// For links, the best first: the fastest, then InfiniBand, then the nearest to the GPU that this
  /// process uses, or else to this core.
  Result<std::vector<Port>> for_links();

  /// For the other rails of a link on `main`.
  std::vector<Port> for_rails(const Port& main);

  /// Call it when a port has failed.
  void forget() noexcept { listed_at_ = {}; }

  /// Nearer compares as less. Without a topology all are equal.
  int distance_to_gpu(const std::string& device, int gpu);

 private:
  void refresh();
  /// By device, from a GPU or from this core.
  const std::vector<NearDevice>& distances(std::optional<int> gpu);

  const Settings& settings_;
  TimePoint listed_at_;
  Result<std::vector<Port>> link_ports_ = std::vector<Port>();
  std::vector<Port> rail_ports_;
  std::optional<Result<Topology>> topology_;
  std::map<std::optional<int>, std::vector<NearDevice>> distances_;
};

}  // namespace ferry::detail::verbs
