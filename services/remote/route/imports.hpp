#pragma once

#include <unordered_map>

#include "services/remote/proxy.hpp"

namespace ferry::detail {

/// The proxies that send through one route, for that route's thread. `Node` keeps them alive.
class Imports final : caf::proxy_registry::backend {
 public:
  explicit Imports(Route& route);

  /// The registry to deserialize actor handles with. Call `after_reading` afterwards.
  [[nodiscard]] caf::proxy_registry& registry() noexcept { return registry_; }
  void after_reading() {
    if (std::exchange(registry_used_, false)) registry_.clear();
  }

  /// The actor that a packet names as its sender. Null if there is none, or if it is a local actor
  /// that has gone.
  caf::strong_actor_ptr resolve(const ActorKey& key);

  /// Null unless its proxy goes by this route.
  [[nodiscard]] Proxy* find(const ActorKey& key) const;

  /// Sends the peer a `watch` for this proxy's actor, the first time only. Call it before sending
  /// any other packet about that actor.
  void adopt(Proxy& proxy) {
    if (!proxy.adopted) start_watching(proxy);
  }

  void terminate(Proxy& proxy, const caf::error& reason);
  void terminate_all();

  template <class F>
  void for_each(F visit) const {
    for (const auto& [key, proxy] : proxies_) visit(*proxy);
  }

  /// Releases the proxies that nothing has referred to or observed for a while.
  void sweep();
  [[nodiscard]] bool empty() const noexcept { return proxies_.empty(); }

 private:
  caf::strong_actor_ptr make_proxy(caf::node_id node, caf::actor_id id) override;
  void set_last_hop(caf::node_id* /*node*/) override {}
  void start_watching(Proxy& proxy);

  Route& route_;
  caf::proxy_registry registry_;
  bool registry_used_ = false;
  std::unordered_map<ActorKey, Proxy*, ActorKey::Hash> proxies_;
};

}  // namespace ferry::detail
