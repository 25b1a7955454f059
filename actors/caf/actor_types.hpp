#pragma once

#include "actors/caf/compat.hpp"

namespace ferry::detail {

/// Spawns an actor of a type that `add_actor_type` has registered, and names it after that type. If
/// the arguments do not fit, the error lists their types, and the expected ones if those are known.
Result<caf::strong_actor_ptr> spawn_by_type(caf::actor_system& system, const std::string& type,
                                            caf::message arguments);

}  // namespace ferry::detail
