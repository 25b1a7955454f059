#include "services/remote/route/imports.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// A proxy is kept for this many sweeps after its last use. If its handle was passed on to a third
/// node, that gives the node time to ask for it to be relayed.
constexpr int sweeps_before_release = 3;

}  // namespace

Imports::Imports(Route& route) : route_(route), registry_(route.node->system, *this) {}

caf::strong_actor_ptr Imports::make_proxy(caf::node_id node, caf::actor_id id) {
  registry_used_ = true;
  if (!node || id == 0) return nullptr;
  auto proxy = route_.node->import(node, id, route_);
  if (as_proxy(proxy)->route.get() == &route_) as_proxy(proxy)->idle_sweeps = 0;
  return proxy;
}

caf::strong_actor_ptr Imports::resolve(const ActorKey& key) {
  if (key.id == 0) return nullptr;
  if (Proxy* proxy = find(key)) [[likely]] {
    proxy->idle_sweeps = 0;
    return proxy->ctrl();
  }
  const caf::node_id& node = key.node ? key.node : route_.peer_node;
  caf::actor_system& system = route_.node->system;
  return node == system.node() ? system.registry().get(key.id)
                               : route_.node->import(node, key.id, route_);
}

Proxy* Imports::find(const ActorKey& key) const {
  const auto found = proxies_.find(key);
  return found != proxies_.end() ? found->second : nullptr;
}

void Imports::start_watching(Proxy& proxy) {
  proxy.adopted = true;
  proxies_.emplace(proxy.key, &proxy);
  if (route_.has_ended()) return terminate(proxy, caf::exit_reason::remote_link_unreachable);
  route_.tell({PacketKind::watch, proxy.key});
  route_.keep_open();
}

void Imports::terminate(Proxy& proxy, const caf::error& reason) {
  const caf::strong_actor_ptr alive(proxy.ctrl());
  proxies_.erase(proxy.key);
  route_.node->forget(proxy, false);
  route_.outbox.discard(proxy, route_.ending_for_requests());
  proxy.terminate(reason);
}

void Imports::terminate_all() {
  while (!proxies_.empty())
    terminate(*proxies_.begin()->second, caf::exit_reason::remote_link_unreachable);
}

void Imports::sweep() {
  std::vector<caf::strong_actor_ptr> released;
  for (const auto& [key, proxy] : proxies_) {
    const bool used = proxy->ctrl()->strong_refs > 1 || proxy->ctrl()->weak_refs > 1 ||
                      proxy->backlog > 0 || proxy->is_observed() ||
                      route_.outgoing_lanes.in_flight_to(key);
    proxy->idle_sweeps = used ? 0 : proxy->idle_sweeps + 1;
    if (proxy->idle_sweeps < sweeps_before_release) continue;
    if (auto last = route_.node->forget(*proxy, true)) released.push_back(std::move(last));
  }
  for (const caf::strong_actor_ptr& actor : released) {
    Proxy& proxy = *as_proxy(actor);
    route_.tell({PacketKind::release, proxy.key});
    terminate(proxy, caf::exit_reason::unreachable);
  }
}

}  // namespace ferry::detail
