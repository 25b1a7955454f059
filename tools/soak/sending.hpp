#pragma once

#include <string>
#include <vector>

#include "tools/soak/connection.hpp"

namespace ferry::soak {

/// Dials one of the addresses, sends every flow at once, and ends the connection. True if all was
/// confirmed. With `as_group` there are collectives too, and `worker` must not have done that
/// before.
Task<bool> dial_and_send(Ledger& ledger, Worker worker, std::vector<std::string> addresses,
                         bool as_group);

}  // namespace ferry::soak
