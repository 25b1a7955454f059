#pragma once

#include <set>

#include "ferry/actor/system.hpp"
#include "ferry/detail/called_with.hpp"
#include "ferry/detail/map_future.hpp"
#include "ferry/detail/typed_answer.hpp"

// Actors on other nodes. A `Handle` is `caf::actor` or a `caf::typed_actor`. Asking for a typed
// handle whose interface the actor does not have is `wrong_type`. Every call works from any thread.

namespace ferry {
namespace detail {

using Interface = std::set<std::string> (*)(caf::actor_system&);

template <class Handle>
std::set<std::string> interface_of(caf::actor_system& system) {
  return system.message_types<Handle>();
}

/// Asks another node for an actor: by name, by waiting for a name to change, or by spawning it.
struct ActorQuery {
  enum class Kind : std::uint8_t { lookup, watch, spawn };

  ActorQuery(Kind its_kind, std::string_view its_name, caf::message its_arguments = {},
             SourceLine its_line = {})
      : kind(its_kind), name(its_name), arguments(std::move(its_arguments)), line(its_line) {}

  Kind kind;
  std::string name;
  caf::message arguments;  ///< For a watch: the actor that is known already.
  SourceLine line;
  Interface interface = nullptr;
  bool linked = false;  ///< For a spawn: whether the actor ends when this node is lost.
};

Result<void> publish(const Context& context, std::string_view name,
                     const caf::strong_actor_ptr& actor, Interface interface);
Future<caf::strong_actor_ptr> query_actor(const Endpoint& peer, ActorQuery query);
Future<caf::strong_actor_ptr> query_actor(const Group& group, int rank, ActorQuery query);
Future<caf::message> request(const Worker& worker, caf::strong_actor_ptr actor,
                             caf::message message, SourceLine line);
Future<void> writable(const caf::strong_actor_ptr& actor);
caf::actor node_actor(const caf::strong_actor_ptr& actor);

template <class Handle, class... Where>
Future<Handle> query_actor_as(ActorQuery query, const Where&... where) {
  query.interface = interface_of<Handle>;
  return map_future(
      query_actor(where..., std::move(query)),
      [](const caf::strong_actor_ptr& actor) { return caf::actor_cast<Handle>(actor); });
}

}  // namespace detail

/// Lets the peers of every worker of `context` look `actor` up, until it exits. A name has 1 to 255
/// bytes. Publishing a name that belongs to a living actor is `refused`.
template <class Handle>
Result<void> publish(const Context& context, std::string_view name, const Handle& actor) {
  return detail::publish(context, name, caf::actor_cast<caf::strong_actor_ptr>(actor),
                         detail::interface_of<Handle>);
}

/// Handles that were given out go on working. A name that is not published is `not_found`.
Result<void> unpublish(const Context& context, std::string_view name);

/// The actor that the peer has published under `name`, or `not_found`.
template <class Handle = caf::actor>
Future<Handle> lookup(const Endpoint& peer, std::string_view name,
                      detail::SourceLine line = detail::SourceLine::here()) {
  return detail::query_actor_as<Handle>({detail::ActorQuery::Kind::lookup, name, {}, line}, peer);
}

/// The same at a member of a group. It waits for the name to be published, because the members
/// start in any order.
template <class Handle = caf::actor>
Future<Handle> lookup(const Group& group, int rank, std::string_view name,
                      detail::SourceLine line = detail::SourceLine::here()) {
  return detail::query_actor_as<Handle>({detail::ActorQuery::Kind::watch, name,
                                         caf::make_message(caf::actor_id{0}, caf::node_id()), line},
                                        group, rank);
}

/// Waits until the peer has an actor other than `known` under `name`. Passing each result to the
/// next call follows the name from one incarnation to the next.
template <class Handle = caf::actor>
Future<Handle> watch(const Endpoint& peer, std::string_view name, const Handle& known = {},
                     detail::SourceLine line = detail::SourceLine::here()) {
  const caf::message which = known ? caf::make_message(known.id(), known.node())
                                   : caf::make_message(caf::actor_id{0}, caf::node_id());
  return detail::query_actor_as<Handle>({detail::ActorQuery::Kind::watch, name, which, line}, peer);
}

/// Spawns an actor on the peer's CAF scheduler. The peer must have registered `type` with
/// `add_actor_type`. If the future is cancelled, the actor is killed.
template <class Handle = caf::actor, class... Args>
Future<Handle> spawn_remote(const Endpoint& peer, std::string_view type, Args&&... args) {
  return detail::query_actor_as<Handle>(
      {detail::ActorQuery::Kind::spawn, type, caf::make_message(std::forward<Args>(args)...)},
      peer);
}

/// The same, and the actor is linked to this node: it gets an exit message when the peer has no
/// connection to this node left. With a peer of wire version 1 it is `unsupported`.
template <class Handle = caf::actor, class... Args>
Future<Handle> spawn_linked(const Endpoint& peer, std::string_view type, Args&&... args) {
  detail::ActorQuery query{detail::ActorQuery::Kind::spawn, type,
                           caf::make_message(std::forward<Args>(args)...)};
  query.linked = true;
  return detail::query_actor_as<Handle>(std::move(query), peer);
}

/// Sends a request to any actor, from code that is not an actor. `T` is the answer's type, `void`
/// to ignore it, or `caf::message` for any; an answer of another type is `wrong_type`. Cancelling
/// ends only the wait. It fails if the actor exits or is lost, but has no deadline unless you give
/// it a `timeout`.
template <class T = void, class Handle, class... Args>
Future<T> request(detail::CalledWith<Worker> worker, const Handle& actor, Args&&... args) {
  auto answer = detail::request(worker.handle, caf::actor_cast<caf::strong_actor_ptr>(actor),
                                caf::make_message(std::forward<Args>(args)...), worker.line);
  return detail::answer_as<T>(std::move(answer));
}

/// `request` for a typed handle, checked at compile time. The future has the type that the
/// interface gives the answer, or a `std::tuple` if that has several values.
template <class Handle, class... Args>
auto typed_request(detail::CalledWith<Worker> worker, const Handle& actor, Args&&... args) {
  return detail::typed_answer<Handle, Args...>(
      detail::request(worker.handle, caf::actor_cast<caf::strong_actor_ptr>(actor),
                      caf::make_message(std::forward<Args>(args)...), worker.line));
}

/// Done when the messages queued here for `actor` take at most half of `send_queue_bytes`. For a
/// local actor it is done at once.
template <class Handle>
Future<void> writable(const Handle& actor) {
  return detail::writable(caf::actor_cast<caf::strong_actor_ptr>(actor));
}

/// Stands for the whole node of a remote actor, to monitor or link to. It takes no message, and
/// exits when the node can no longer be reached. Null for a local actor.
template <class Handle>
caf::actor node_actor(const Handle& actor) {
  return detail::node_actor(caf::actor_cast<caf::strong_actor_ptr>(actor));
}

}  // namespace ferry
