#pragma once

#include "ferry/actor/types.hpp"

// A context and its CAF system.

namespace ferry {

/// Registers the types of a `CAF_BEGIN_TYPE_ID_BLOCK`, as `add_types<caf::id_block::name>(config)`.
/// Every node needs those of the messages that it sends, receives or relays.
template <class IdBlock>
void add_types(caf::actor_system_config& config) {
  detail::register_types<IdBlock>(config);
}

/// `Context::create`, with a say in the system's config: for `add_types`, or for `add_actor_type`
/// to let other nodes spawn an actor here.
Result<Context> create_context(const std::function<void(caf::actor_system_config&)>& customize,
                               const Config& config = {});

/// For an application with a system of its own: call it before building that. It gives the system
/// a node id, and Ferry's types.
void configure(caf::actor_system_config& config);

/// A context on the application's system, which must outlive it. Its actors are hidden, so the
/// system never waits for them, and shutting it down does not wait for the application's.
Result<Context> attach(caf::actor_system& system, const Config& config = {});

/// The context's system. Shutting down a context that made its own waits for the actors in it.
caf::actor_system& system_of(const Context& context);

/// An actor handle keeps nothing open: only Ferry's own handles do. A listener has a new actor
/// after each restart.
caf::actor actor_of(const Context& context);
caf::actor actor_of(const Worker& worker);
caf::actor actor_of(const Listener& listener);
caf::actor actor_of(const Endpoint& endpoint);

/// For `future.via(in_actor(self)).then(...)`: the continuation runs as one of the handlers of
/// `self`. Call it from that actor, once for each future.
std::function<void(std::function<void()>)> in_actor(caf::scheduled_actor* self);

/// Has `actor` handle the active messages with this id, as `(am_atom, Cell<ActiveMessage>)`. One
/// counts against `handler_concurrency` until it is taken from its cell, and one that never is, is
/// logged. The worker keeps the actor alive until the handler is removed.
void on_am(const Worker& worker, Tag id, const caf::actor& actor);

}  // namespace ferry
