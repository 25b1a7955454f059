#pragma once

#include "protocol/handshake/handshake.hpp"
#include "transports/setup_channel.hpp"

// The start of every connection: preambles, the proof of the secret, and hellos. Each gives the
// other side's hello. `credentials` is null with no secret.

namespace ferry::detail {

Task<Result<Hello>> greet_acceptor(SetupChannel& channel,
                                   std::shared_ptr<const Credentials> credentials,
                                   const Hello& own);

/// `first_bytes` have been read already. `own` takes the dialler's purpose.
Task<Result<Hello>> greet_dialler(SetupChannel& channel,
                                  std::shared_ptr<const Credentials> credentials, Hello& own,
                                  std::string first_bytes);

/// Tells a dialler that the listener is at its limit, without waiting.
void refuse_as_busy(const Fd& socket);

}  // namespace ferry::detail
