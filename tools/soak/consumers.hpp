#pragma once

#include "tools/soak/connection.hpp"

namespace ferry::soak {

/// Takes every flow of a connection, as slowly as its entry says, until all that arrived is booked.
/// `budget` is the most that may be held for one peer.
Task<Result<void>> consume(const Context& context, const Connection& connection, std::uint32_t life,
                           std::uint64_t budget);

/// Books a call, calls its sender back, and answers with the same bytes.
Task<Result<Buffer>> answer_call(Ledger& ledger, ActiveMessage call);

}  // namespace ferry::soak
