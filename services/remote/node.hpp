#pragma once

#include <atomic>
#include <unordered_map>

#include "services/remote/names.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class Proxy;
class Route;

/// What a context's connections share: its names, and one proxy for each remote actor, so that two
/// handles to it are equal however they came. Every call works from any thread.
class Node {
 public:
  explicit Node(caf::actor_system& its_system) : system(its_system) {}

  /// The proxy for an actor of another node. A new one goes by `route`.
  caf::strong_actor_ptr import(const caf::node_id& node, caf::actor_id id, Route& route);

  /// Null if there is no proxy for that actor.
  caf::strong_actor_ptr find(const caf::node_id& node, caf::actor_id id);

  /// The proxy for a peer that wants an actor relayed. Null if no route but `asking` leads there.
  caf::strong_actor_ptr find_for_relay(const caf::node_id& node, caf::actor_id id,
                                       const Route& asking);

  /// Gives up the table's reference to `proxy`; with `if_unused`, only if it is the last.
  caf::strong_actor_ptr forget(Proxy& proxy, bool if_unused);

  /// Lets go of the application's actors, so that those with no other reference end. The registry
  /// is left alone unless the system is Ferry's own.
  void shut_down(bool own_system);

  caf::actor_system& system;
  Names names;
  std::atomic<std::uint64_t> answers_waiting{0};  ///< The sum of its routes' `AnswerBacklog`s.

 private:
  std::mutex mutex_;
  std::unordered_map<ActorKey, caf::strong_actor_ptr, ActorKey::Hash> proxies_;
};

}  // namespace ferry::detail
