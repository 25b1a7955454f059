#pragma once

#include "transports/cuda/peer.hpp"
#include "transports/mover.hpp"

namespace ferry::detail::gpu {

/// One connection's movers for GPU memory: CUDA IPC, and staging for whatever that declines. They
/// advance `peer`, and end it with the connection.
MoverList make_movers(const std::shared_ptr<Peer>& peer);

/// The GPU memory of `region`, which is mapped in the context of `user` on first use.
Result<Slice> map_region(Peer& peer, ImportedRegion& region, const Place& user);

}  // namespace ferry::detail::gpu
