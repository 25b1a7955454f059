#pragma once

#include "tools/soak/connection.hpp"

namespace ferry::soak {

/// Sends all that is planned for one flow. It awaits nothing that needs a stopped consumer.
Task<Result<void>> produce(const Connection& connection, Flow flow, std::uint64_t seed);

}  // namespace ferry::soak
