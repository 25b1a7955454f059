#pragma once

#include "services/group/group_state.hpp"

namespace ferry::detail {

/// Starts this rank's part in the group's next barrier, from any thread. Each rank reports to rank
/// 0, which then sends the outcome to all. So if a rank dies, the barrier fails everywhere, with an
/// error that names that rank.
Future<void> start_barrier(GroupState& group);

}  // namespace ferry::detail
