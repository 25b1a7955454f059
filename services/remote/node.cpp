#include "services/remote/node.hpp"

#include "services/remote/proxy.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {

caf::strong_actor_ptr Node::import(const caf::node_id& node, caf::actor_id id, Route& route) {
  std::unique_lock lock(mutex_);
  caf::strong_actor_ptr& entry = proxies_[{id, node}];
  if (entry) return entry;
  caf::actor_config config;
  const ActorKey key{id, node == route.peer_node ? caf::node_id() : node};
  auto proxy = entry = caf::make_actor<Proxy, caf::strong_actor_ptr>(id, node, &system, config,
                                                                     route.shared_from_this(), key);
  lock.unlock();
  route.in_order([&route, proxy] { route.imports.adopt(*as_proxy(proxy)); });
  return proxy;
}

caf::strong_actor_ptr Node::find(const caf::node_id& node, caf::actor_id id) {
  const std::lock_guard lock(mutex_);
  const auto found = proxies_.find({id, node});
  return found != proxies_.end() ? found->second : nullptr;
}

caf::strong_actor_ptr Node::find_for_relay(const caf::node_id& node, caf::actor_id id,
                                           const Route& asking) {
  std::unique_lock lock(mutex_);
  const auto is_way = [&](const auto& entry) {
    return entry.first.node == node && as_proxy(entry.second)->route.get() != &asking;
  };
  if (const auto found = proxies_.find({id, node}); found != proxies_.end())
    return is_way(*found) ? found->second : nullptr;
  const auto neighbour = std::ranges::find_if(proxies_, is_way);
  if (neighbour == proxies_.end()) return nullptr;
  const auto route = as_proxy(neighbour->second)->route;
  lock.unlock();
  return import(node, id, *route);
}

caf::strong_actor_ptr Node::forget(Proxy& proxy, bool if_unused) {
  const std::lock_guard lock(mutex_);
  if (if_unused && (proxy.ctrl()->strong_refs > 1 || proxy.ctrl()->weak_refs > 1)) return nullptr;
  const auto found = proxies_.find({proxy.id(), proxy.node()});
  if (found == proxies_.end() || found->second.get() != proxy.ctrl()) return nullptr;
  return std::move(proxies_.extract(found).mapped());
}

void Node::shut_down(bool own_system) {
  names.clear();
  std::unique_lock lock(mutex_);
  const auto proxies = std::exchange(proxies_, {});
  lock.unlock();
  if (!own_system) return;
  // CAF's registry keeps every actor whose handle was ever serialized, and cannot be listed, so try
  // every id.
  for (caf::actor_id id = system.latest_actor_id(); id > 0; --id) {
    // Hold a reference, so that the actor is not destroyed under the registry's lock.
    if (const auto actor = system.registry().get(id)) system.registry().erase(id);
  }
}

}  // namespace ferry::detail
