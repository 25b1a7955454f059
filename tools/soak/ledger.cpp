#include "tools/soak/ledger.hpp"

#include <fmt/format.h>

#include <iostream>

namespace ferry::soak {

void Ledger::report(Fault fault, std::uint32_t entry, std::string_view details) {
  const auto index = static_cast<std::size_t>(fault);
  if (++faults.at(index) <= 20)
    std::cerr << fmt::format("{} on connection {}: {}\n", fault_names.at(index), entry, details);
}

void ClusterBooks::report(ClusterFault fault, std::uint32_t life, std::string_view details) {
  const auto index = static_cast<std::size_t>(fault);
  if (++faults.at(index) <= 20)
    std::cerr << fmt::format("{} in life {}: {}\n", cluster_fault_names.at(index), life, details);
}

}  // namespace ferry::soak
