#pragma once

#include <unordered_map>

#include "services/remote/proxy.hpp"

namespace ferry::detail {

/// The remote actors that this node watches by one route, for that route's thread.
class Imports final : caf::proxy_registry::backend {
 public:
  explicit Imports(Route& route);

  /// The registry to deserialize actor handles with. Call `after_reading` afterwards.
  [[nodiscard]] caf::proxy_registry& registry() noexcept { return *registry_; }
  void after_reading() {
    if (std::exchange(registry_used_, false)) registry_->clear();
  }

  /// The actor that a packet names as its sender. Null if there is none, or if it is a local actor
  /// that has gone.
  caf::strong_actor_ptr resolve(const ActorKey& key);

  /// Null unless it is watched by this route.
  [[nodiscard]] Import* find(const ActorKey& key) const;

  /// Sends the peer a `watch` for this actor, the first time only. Call it before sending any other
  /// packet about that actor.
  void adopt(Import& import) {
    if (!import.adopted) start_watching(import);
  }

  /// Makes sure that the peer relays to this actor, and says so if it no longer can.
  void watch_for_marker(Proxy& proxy);

  /// The peer has reported that the actor has exited or, if it relays, that it cannot reach it.
  void on_down(const ActorKey& key, const caf::error& reason);
  void on_route_ended();
  /// For an actor that is watched by this route, and can no longer be reached by it.
  void lose(const ActorKey& key, const caf::error& for_requests);

  template <class F>
  void for_each(F visit) const {
    for (const auto& [key, entry] : entries_) visit(*entry.import);
  }

  /// Releases the actors that nothing has referred to or observed for a while, and those whose
  /// proxy has changed its route.
  void sweep();
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }

 private:
  struct Entry {
    caf::strong_actor_ptr proxy;
    std::shared_ptr<Import> import;
  };

  caf::strong_actor_ptr make_proxy(caf::node_id node, caf::actor_id id) override;
  void set_last_hop(caf::node_id* /*node*/) override {}
  void start_watching(Import& import);
  Entry remove(const ActorKey& key);
  [[nodiscard]] bool is_used(const Import& import) const;

  Route& route_;
  /// Null once the route has ended. Its destructor takes a lock, and the last reference to a route
  /// may go under a proxy's.
  std::unique_ptr<caf::proxy_registry> registry_;
  bool registry_used_ = false;
  std::unordered_map<ActorKey, Entry, ActorKey::Hash> entries_;
};

}  // namespace ferry::detail
