#pragma once

#include "actors/worker/state.hpp"
#include "ferry/group.hpp"

namespace ferry::detail {

/// Implements `Group::join`. The environment tells which launcher started the process.
Task<Result<Group>> join_by_launcher(Worker worker, GroupOptions options);

}  // namespace ferry::detail
