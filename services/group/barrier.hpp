#pragma once

#include "services/group/group_state.hpp"

namespace ferry::detail {

/// Any thread. Each rank tells rank 0, which answers all with the outcome. So a death anywhere
/// fails the barrier everywhere, under the name of the rank that died.
Future<void> start_barrier(GroupState& group);

}  // namespace ferry::detail
