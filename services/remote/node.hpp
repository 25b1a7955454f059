#pragma once

#include <atomic>
#include <unordered_map>
#include <unordered_set>

#include "core/runtime/loop.hpp"
#include "services/remote/names.hpp"
#include "services/remote/packet.hpp"
#include "services/remote/routing/handovers.hpp"
#include "services/remote/routing/routing_table.hpp"

namespace ferry::detail {

class ActorRuntime;
class ContextState;
class Proxy;
class Route;

/// The actor state that all connections of a context share: its published names, the routes to
/// other nodes, and one proxy for each remote actor, so that two handles to it are equal however
/// they arrived. Every call works from any thread.
class Node : public std::enable_shared_from_this<Node> {
 public:
  /// The node of the context that has this runtime.
  static const std::shared_ptr<Node>& of(const ActorRuntime& runtime) noexcept;

  explicit Node(caf::actor_system& its_system);
  /// Call it before the context has a connection. Later calls do nothing.
  void attach(ContextState& context);

  // For the cluster.

  /// Handles of that node now dial it on demand, from `dialler`.
  void set_address(const caf::node_id& node, const WorkerAddress& address, WorkerState& dialler);
  /// Its connections go on.
  void forget_address(const caf::node_id& node);
  /// Forgets the address, and aborts the connections that carry that node's actor messages.
  void disconnect(const caf::node_id& node, const Error& why);

  /// Lets other nodes reach a local actor by its id.
  void expose(const caf::strong_actor_ptr& local);
  /// A handle, which dials nothing until it is used. Null for a local actor that is not exposed.
  caf::strong_actor_ptr actor_at(const caf::node_id& node, caf::actor_id actor);
  /// A connection that carries that node's actor messages, dialled if there is none.
  Future<Endpoint> connect(const caf::node_id& node, WorkerState& caller);

  /// Calls `observer` on any thread, with a node whose connection was lost or that could not be
  /// dialled. It replaces an earlier observer.
  void observe_losses(std::function<void(const caf::node_id&)> observer);

  // For routes and proxies.

  void report_loss(const caf::node_id& node);

  /// The proxy for an actor whose handle has come by `route`.
  caf::strong_actor_ptr import(const caf::node_id& node, caf::actor_id actor, Route& route);

  /// Null if there is no proxy for that actor.
  caf::strong_actor_ptr find(const caf::node_id& node, caf::actor_id actor);
  std::vector<caf::strong_actor_ptr> proxies_of(const caf::node_id& node);

  /// The proxy through which to relay the messages of the peer of `asking` to an actor of a third
  /// node. Null if no other route leads to that node.
  caf::strong_actor_ptr find_for_relay(const caf::node_id& node, caf::actor_id actor,
                                       const Route& asking);

  void forget(Proxy& proxy);
  /// Forgets it unless it has more than that many references, or a weak one.
  bool forget_if_unused(Proxy& proxy, std::size_t own_references);

  void dial(const caf::node_id& node);
  /// Call it when the routes to that node have changed.
  void review_proxies_of(const caf::node_id& node);
  void fail_proxies_of(const caf::node_id& node, const Error& reason);

  /// For a proxy that has no route but could get one. CAF does not report a new monitor, so the
  /// proxy is reviewed a few times a second, until it has a route or is unused.
  void look_after(Proxy& proxy);

  /// Runs `call` on the context's thread.
  void post(Function<void()> call);
  void warn(std::string_view text) { loop_->warn(text); }

  /// The key under which this node's packets name `actor` as their sender.
  [[nodiscard]] ActorKey key_of(const caf::strong_actor_ptr& actor) const {
    if (!actor) return {};
    return {actor->id(), is_same_node(actor->node(), id) ? caf::node_id() : actor->node()};
  }

  /// Differs from every other that any node gives, with overwhelming probability.
  std::uint64_t unique_number() noexcept { return ++last_number_; }
  [[nodiscard]] std::uint64_t most_backlog() const noexcept { return most_backlog_; }

  /// Drops all references to the application's actors, so that those with no other reference end.
  /// CAF's registry is cleared too, but only if the actor system is Ferry's own.
  void shut_down(bool own_system);

  caf::actor_system& system;
  const caf::node_id id;
  Names names;
  RoutingTable routes;
  Handovers handovers{*this};
  std::atomic<std::uint64_t> answers_waiting{0};  ///< The sum of its routes' `AnswerBacklog`s.

 private:
  using Proxies = std::unordered_map<caf::actor_id, caf::strong_actor_ptr>;

  caf::strong_actor_ptr find_or_add(const caf::node_id& node, caf::actor_id actor);
  void purge();
  void look_at_proxies();

  std::once_flag attached_;
  Ref<Loop> loop_;
  std::uint64_t most_backlog_ = 0;
  std::atomic<std::uint64_t> last_number_{0};

  std::mutex mutex_;
  std::unordered_map<caf::node_id, Proxies> proxies_;
  std::size_t added_since_purge_ = 0;
  std::size_t purge_after_ = 0;
  std::unordered_set<ActorKey, ActorKey::Hash> looked_after_;
  std::function<void(const caf::node_id&)> loss_observer_;
  bool has_shut_down_ = false;
};

}  // namespace ferry::detail
