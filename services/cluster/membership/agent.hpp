#pragma once

#include "services/cluster/state.hpp"

namespace ferry::detail {

/// Spawns the actor that stands for a member. Other members monitor it, and ask it for the load
/// with `get_atom`. As a child of the worker, it makes the member leave before the worker closes
/// its connections. If it is killed, the membership ends.
Result<caf::actor> spawn_agent(ClusterState& cluster);

/// A node's load: how many of the application's actors run there.
std::uint64_t load_of(caf::actor_system& system);

}  // namespace ferry::detail
