#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "ferry/result.hpp"

// Ferry's supervision tree, as the code without CAF headers sees it. Each actor owns one state
// object (ContextState, WorkerState and so on), which handles reach by direct calls on the same
// thread. Stopping and failing always go through the actors.

namespace caf {
class actor;  // NOLINT(readability-identifier-naming)
}

namespace ferry::detail {

class ActorRuntime;
class ContextState;
class EndpointState;
class ListenerState;
class WorkerState;
struct TransportSlot;

/// The current actor of a state object. Every call works from any thread.
class ActorRef {
 public:
  void reset(const caf::actor& actor);
  [[nodiscard]] caf::actor get() const;

  /// Asks the actor to finish its work and exit.
  void stop() const;

  /// Makes it exit at once, with `reason`.
  void exit(const Error& reason) const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const caf::actor> actor_;
};

/// A CAF system for a context. Destroying it waits for the application's actors.
Result<std::shared_ptr<ActorRuntime>> start_runtime();

/// CAF makes a thread that has spawned an actor hold on to its system, and that system's destructor
/// waits until the thread lets go. This lets go.
void release_runtime_on_this_thread();

/// Any thread.
void spawn_root(ContextState& context);
void spawn_supervised(WorkerState& worker);

/// On the worker's thread. These fail if the worker is stopping.
Result<void> spawn_supervised(WorkerState& worker, TransportSlot& transport);
Result<void> spawn_supervised(ListenerState& listener);
Result<void> spawn_supervised(EndpointState& endpoint);

/// On the worker's thread, after `stop_requested` is set. Ends a listener that waits for a restart.
void cancel_restart(ListenerState& listener);

/// On the worker's thread. The names of the application's actors there.
std::vector<std::string> pinned_actors_of(const WorkerState& worker);

}  // namespace ferry::detail
