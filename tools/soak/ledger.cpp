#include "tools/soak/ledger.hpp"

#include <fmt/format.h>

#include <iostream>

namespace ferry::soak {

void Ledger::report(Fault fault, std::uint32_t entry, std::string_view details) {
  const auto index = static_cast<std::size_t>(fault);
  if (++faults.at(index) <= 20)
    std::cerr << fmt::format("{} on connection {}: {}\n", fault_names.at(index), entry, details);
}

}  // namespace ferry::soak
