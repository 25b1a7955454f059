#pragma once

#include "tools/soak/connection.hpp"

namespace ferry::soak {

/// One side's part in the connection's collective with that number, from which its kind and its
/// data follow. A wrong result goes into the ledger.
Task<Result<void>> run_collective(const Connection& connection, const Group& group,
                                  std::uint32_t number);

}  // namespace ferry::soak
