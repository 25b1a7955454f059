#pragma once

#include <caf/all.hpp>
#include <functional>

#include "actors/tree.hpp"
#include "ferry/detail/list.hpp"

// What differs between versions of CAF, behind names that do not. This is for 0.17.

static_assert(CAF_MAJOR_VERSION == 0 && CAF_MINOR_VERSION == 17, "Ferry needs CAF 0.17");

namespace ferry::detail {

/// For a thread that is given the system, and so may come to hold on to it.
void release_runtime_at_thread_end();

/// A CAF system with the configuration that it refers to.
class ActorRuntime {
 public:
  ActorRuntime();

  caf::actor_system& system() noexcept { return system_; }

  /// Hidden, so that `await_all_actors_done` waits for the application's actors alone.
  template <class Actor, class... Args>
  caf::actor spawn(Args... args) {
    caf::actor actor = system_.spawn<Actor, caf::hidden>(std::move(args)...);
    release_runtime_on_this_thread();
    return actor;
  }

 private:
  caf::actor_system_config config_;
  caf::actor_system system_;
};

/// Calls `on_exit`, on the thread of `actor`, if that exits while this object lives. It needs no
/// actor of its own, as a monitor would. A null actor never exits.
class ExitWatch : Immovable {
 public:
  ExitWatch(caf::strong_actor_ptr actor, std::function<void()> on_exit);
  ~ExitWatch();

 private:
  caf::strong_actor_ptr actor_;
};

/// Monitors `other`. Its down message goes to the handler that `on_down` set.
inline void monitor(caf::event_based_actor& self, const caf::actor& other) { self.monitor(other); }

inline void on_down(caf::event_based_actor& self,
                    std::function<void(const caf::down_msg&)> handler) {
  self.set_down_handler([handler = std::move(handler)](caf::down_msg& down) { handler(down); });
}

inline void send_exit(const caf::actor& actor, const caf::error& reason) {
  caf::anon_send(actor, caf::exit_msg{{}, reason});
}

/// Answers with no value. A message that was not a request gets no answer.
inline void acknowledge(caf::response_promise& promise) {
  if (!promise.async()) promise.deliver(caf::unit);
}

}  // namespace ferry::detail
