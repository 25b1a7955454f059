#pragma once

#include <atomic>
#include <unordered_map>

#include "services/remote/names.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class ActorRuntime;
class Proxy;
class Route;

/// The actor state that all connections of a context share: its published names, and one proxy for
/// each remote actor, so that two handles to it are equal however they arrived. Every call works
/// from any thread.
class Node {
 public:
  /// The node of the context that has this runtime.
  static const std::shared_ptr<Node>& of(const ActorRuntime& runtime) noexcept;

  explicit Node(caf::actor_system& its_system) : system(its_system) {}

  /// The proxy for an actor of another node. If there is none yet, the new one sends through
  /// `route`.
  caf::strong_actor_ptr import(const caf::node_id& node, caf::actor_id id, Route& route);

  /// Null if there is no proxy for that actor.
  caf::strong_actor_ptr find(const caf::node_id& node, caf::actor_id id);

  /// The proxy through which to relay the messages of the peer of `asking` to an actor of a third
  /// node. Null if no other route leads to that node.
  caf::strong_actor_ptr find_for_relay(const caf::node_id& node, caf::actor_id id,
                                       const Route& asking);

  /// Removes `proxy` from the table, and returns the table's reference. With `if_unused`, it does
  /// so only if that is the last reference.
  caf::strong_actor_ptr forget(Proxy& proxy, bool if_unused);

  /// Drops all references to the application's actors, so that those with no other reference end.
  /// CAF's registry is cleared too, but only if the actor system is Ferry's own.
  void shut_down(bool own_system);

  caf::actor_system& system;
  Names names;
  std::atomic<std::uint64_t> answers_waiting{0};  ///< The sum of its routes' `AnswerBacklog`s.

 private:
  std::mutex mutex_;
  std::unordered_map<ActorKey, caf::strong_actor_ptr, ActorKey::Hash> proxies_;
};

}  // namespace ferry::detail
