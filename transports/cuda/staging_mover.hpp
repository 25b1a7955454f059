#pragma once

#include "transports/cuda/peer.hpp"
#include "transports/mover.hpp"

namespace ferry::detail::gpu {

/// Staging: GPU memory goes through pinned memory, to or from the link's frames or a region that is
/// mapped on the host. It takes any GPU memory, so it comes after the movers that copy only once.
std::shared_ptr<Mover> make_staging_mover(std::shared_ptr<Peer> peer);

/// An access as copies by the GPU. `remote` is the region's memory, as this process has it mapped.
std::unique_ptr<DirectAccess> make_copy_access(Peer& peer, const AccessOrder& order,
                                               const Slice& remote);

/// For the answer of `Copy::poll` and its like.
inline Result<Move::Step> step_of(const Result<bool>& done) {
  if (!done) return done.error();
  return *done ? Move::Step::done : Move::Step::pending;
}

}  // namespace ferry::detail::gpu
