#pragma once

#include <set>

#include "tools/soak/ledger.hpp"

namespace ferry::soak {

/// What was done to the nodes, and what they did by themselves.
struct Incidents {
  std::set<std::uint32_t> killed_lives;
  std::uint64_t freezes = 0;
  std::uint64_t sockets_lost = 0;
  std::uint64_t directory_restarts = 0;
  std::uint64_t crashes = 0;
};

/// Checks the books of a soak that has ended, and prints them. True if all is well.
bool audit(const Ledger& ledger, const Incidents& incidents);

}  // namespace ferry::soak
