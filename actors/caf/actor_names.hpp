#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "actors/caf/compat.hpp"

// What dumps, logs and errors call an actor. Every call works from any thread.

namespace ferry::detail {

/// Names the actor unless it has a name. A null handle is ignored. It takes the actor's lock.
void set_default_name(const caf::strong_actor_ptr& actor, std::string_view name);

/// Such as `actor 7 "store"`, or `actor 7 (spawned at main.cpp:12)` for one that has no name.
std::string actor_text(const caf::actor_control_block& actor);
/// The same for a local actor, which may have gone, as may its system.
std::string actor_text(const caf::actor_system* system, caf::actor_id id);

/// Joins the texts of actors into a list, which is cut if it is long.
std::string actor_list(std::vector<std::string> actors);

/// The application's actors that keep a system from ending. It may outlive the system.
class RunningActors {
 public:
  explicit RunningActors(caf::actor_system& system) noexcept : system_(&system) {}

  /// Waits as the system's destructor would. Call it before that.
  void await_all();

  /// Lists them, and counts those of which Ferry knows nothing. Empty if there are none.
  [[nodiscard]] std::string text() const;

 private:
  mutable std::mutex mutex_;
  caf::actor_system* system_;  ///< Null after `await_all`.
};

}  // namespace ferry::detail
