#pragma once

#include "transports/mover.hpp"
#include "transports/one_sided.hpp"

namespace ferry::detail::verbs {

/// RDMA: the sender's adapter writes a large payload into its target, and an initiator's adapter
/// reads, writes and updates a region. `adapter` is used until the mover's `end`.
std::shared_ptr<Mover> make_mover(OneSided& adapter);

}  // namespace ferry::detail::verbs
