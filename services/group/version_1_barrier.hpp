#pragma once

#include "services/group/group_state.hpp"

namespace ferry::detail {

/// Any thread. The barrier of a group in which a member speaks only wire version 1. Each rank
/// reports to rank 0, which then sends the outcome to all. So if a rank dies, the barrier fails
/// everywhere, with an error that names that rank.
Future<void> start_version_1_barrier(GroupState& group);

}  // namespace ferry::detail
