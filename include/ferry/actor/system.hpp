#pragma once

#include "ferry/actor/types.hpp"

// How a context relates to a CAF actor system, and the actors behind Ferry's handles.

namespace ferry {
namespace detail {

void name_actor(const caf::strong_actor_ptr& actor, std::string_view name);
/// Lets dumps and a shutdown say where an actor that has no name was spawned.
void note_spawn(const caf::strong_actor_ptr& actor, SourceLine line);

}  // namespace detail

/// Registers the types of a `CAF_BEGIN_TYPE_ID_BLOCK`, as `add_types<caf::id_block::name>(config)`.
/// Every node needs the types of the messages that it sends, receives or relays.
template <class IdBlock>
void add_types(caf::actor_system_config& config) {
  detail::register_types<IdBlock>(config);
}

/// Like `Context::create`, but `customize` can change the CAF config first: to call `add_types`, or
/// `add_actor_type` so that other nodes can spawn an actor here.
Result<Context> create_context(const std::function<void(caf::actor_system_config&)>& customize,
                               const Config& config = {});

/// For an application with its own actor system: call this on the config before building the
/// system. It adds a node id and Ferry's message types.
void configure(caf::actor_system_config& config);

/// Creates a context on the application's system, which must outlive it. The system never waits for
/// Ferry's actors, and shutting the context down does not wait for the application's.
Result<Context> attach(caf::actor_system& system, const Config& config = {});

/// The context's system. Shutting down a context that made its own waits for the actors in it.
caf::actor_system& system_of(const Context& context);

/// The actor behind a handle. It keeps nothing open: only Ferry's own handles do. A listener has a
/// new actor after each restart.
caf::actor actor_of(const Context& context);
caf::actor actor_of(const Worker& worker);
caf::actor actor_of(const Listener& listener);
caf::actor actor_of(const Endpoint& endpoint);

/// Names an actor of any node in this process's dumps, logs and errors. By default it has the name
/// under which it was first published or looked up, or the type as which another node spawned it.
/// An actor can pass `self`.
template <class Handle>
  requires requires { typename std::remove_pointer_t<Handle>::signatures; }
void set_name(const Handle& actor, std::string_view name) {
  detail::name_actor(caf::actor_cast<caf::strong_actor_ptr>(actor), name);
}

/// For `future.via(in_actor(self)).then(...)`: the continuation runs as one of the handlers of
/// `self`. Call it from that actor, once for each future.
std::function<void(std::function<void()>)> in_actor(caf::scheduled_actor* self);

/// Sends the active messages with this id to `actor`, as `(am_atom, Cell<ActiveMessage>)`. Each
/// counts against `handler_concurrency` until it is taken from its cell. A message that is never
/// taken is logged. The worker keeps the actor alive until the handler is removed.
void on_am(const Worker& worker, Tag id, const caf::actor& actor);

}  // namespace ferry
