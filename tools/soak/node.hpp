#pragma once

#include <string>
#include <vector>

#include "tools/soak/ledger.hpp"

namespace ferry::soak {

/// One life of a process: serves at `addresses[index]`, and sends to the others, until the ledger
/// says to stop. It prints a line when it has stopped sending.
void run_node(Ledger& ledger, std::uint32_t life, std::size_t index,
              const std::vector<std::string>& addresses);

}  // namespace ferry::soak
