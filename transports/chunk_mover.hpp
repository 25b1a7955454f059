#pragma once

#include "transports/mover.hpp"

namespace ferry::detail {

/// Sends a payload as `chunk` frames over the link. It takes any host memory, so it is the mover
/// that is left when all others have declined.
std::shared_ptr<Mover> make_chunk_mover();

}  // namespace ferry::detail
