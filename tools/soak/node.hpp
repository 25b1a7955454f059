#pragma once

#include <string>
#include <vector>

#include "tools/soak/ledger.hpp"

namespace ferry::soak {

/// One life of a process: serves at its own address, sends to the others, and is a member of the
/// cluster, until the ledger says to stop. It prints a line when it has stopped sending and the
/// cluster has settled.
void run_node(Ledger& ledger, std::uint32_t life, const std::string& directory,
              const std::string& own_address, const std::vector<std::string>& others);

}  // namespace ferry::soak
