#pragma once

#include "protocol/handshake/handshake.hpp"
#include "transports/setup_channel.hpp"

// The first exchange on every connection: preambles, the proof of the secret, and hellos. The
// dialler calls `greet_acceptor` and the acceptor calls `greet_dialler`. Each returns the other
// side's hello. `credentials` is null if no secret is set.

namespace ferry::detail {

Task<Result<Hello>> greet_acceptor(SetupChannel& channel,
                                   std::shared_ptr<const Credentials> credentials,
                                   const Hello& own);

/// `first_bytes` is the start of the dialler's preamble, which the caller has read already.
/// `own.purpose` is set to the dialler's purpose.
Task<Result<Hello>> greet_dialler(SetupChannel& channel,
                                  std::shared_ptr<const Credentials> credentials, Hello& own,
                                  std::string first_bytes);

/// Tells a dialler that the listener is at its limit, without waiting.
void refuse_as_busy(const Fd& socket);

}  // namespace ferry::detail
