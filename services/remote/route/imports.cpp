#include "services/remote/route/imports.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// An import is kept for this many sweeps after its last use. If its handle was passed on to a
/// third node, that gives the node time to ask for it to be relayed.
constexpr int sweeps_before_release = 3;

/// The node's table and the route's.
constexpr std::size_t own_references = 2;

}  // namespace

Imports::Imports(Route& route)
    : route_(route),
      registry_(std::make_unique<caf::proxy_registry>(route.node->system,
                                                      static_cast<backend&>(*this))) {}

caf::strong_actor_ptr Imports::make_proxy(caf::node_id node, caf::actor_id id) {
  registry_used_ = true;
  if (!node || id == 0) return nullptr;
  auto proxy = route_.node->import(node, id, route_);
  if (Import* import = find(route_.key_at_peer(node, id))) import->idle_sweeps = 0;
  return proxy;
}

caf::strong_actor_ptr Imports::resolve(const ActorKey& key) {
  if (key.id == 0) return nullptr;
  if (const auto found = entries_.find(key); found != entries_.end() && !key.node) [[likely]] {
    found->second.import->idle_sweeps = 0;
    return found->second.proxy;
  }
  const caf::node_id& node = key.node ? key.node : route_.peer_node;
  if (Import* import = find(key)) import->idle_sweeps = 0;
  caf::actor_system& system = route_.node->system;
  return node == system.node() ? system.registry().get(key.id)
                               : route_.node->import(node, key.id, route_);
}

Import* Imports::find(const ActorKey& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() ? found->second.import.get() : nullptr;
}

void Imports::start_watching(Import& import) {
  import.adopted = true;
  // The proxy was relayed by this route before, and has come back to it.
  if (Import* earlier = find(import.key)) route_.outbox.send_all_waiting(*earlier);
  entries_.insert_or_assign(import.key, Entry{import.proxy.ctrl(), import.shared_from_this()});
  if (route_.has_ended()) return lose(import.key, route_.ending_for_requests());
  route_.tell({PacketKind::watch, import.key});
  route_.keep_open();
  if (!import.is_at_peer) route_.locator.seek_direct_route(import.key.node);
}

void Imports::watch_for_marker(Proxy& proxy) {
  const ActorKey key = route_.key_at_peer(proxy.node(), proxy.id());
  if (!entries_.contains(key))
    start_watching(*std::make_shared<Import>(proxy, route_.shared_from_this(), key));
}

Imports::Entry Imports::remove(const ActorKey& key) {
  Entry entry = std::move(entries_.extract(key).mapped());
  entry.import->ended = true;
  return entry;
}

void Imports::lose(const ActorKey& key, const caf::error& for_requests) {
  const Entry entry = remove(key);
  route_.outbox.discard(*entry.import, for_requests);
  entry.import->proxy.on_route_lost(*entry.import, for_requests);
}

void Imports::on_down(const ActorKey& key, const caf::error& reason) {
  if (!entries_.contains(key)) return;
  const bool unreachable = key.node && reason == caf::exit_reason::remote_link_unreachable;
  if (unreachable) {
    route_.node->routes.forget_relay(key.node, route_);
    lose(key, reason);
  } else {
    const Entry entry = remove(key);
    route_.outbox.discard(*entry.import, caf::sec::request_receiver_down);
    entry.import->proxy.on_exit_reported(*entry.import, reason);
  }
  if (key.node) route_.node->handovers.on_relay_ended(route_, key, unreachable);
}

void Imports::on_route_ended() {
  const caf::error ending = route_.ending_for_requests();
  while (!entries_.empty()) lose(ActorKey(entries_.begin()->first), ending);
  registry_.reset();
}

bool Imports::is_used(const Import& import) const {
  if (import.backlog > 0 || route_.outgoing_lanes.in_flight_to(import.key)) return true;
  Proxy& proxy = import.proxy;
  if (!proxy.is_current(import)) return route_.node->handovers.uses(route_, import.key);
  return proxy.ctrl()->strong_refs > own_references || proxy.ctrl()->weak_refs > 1 ||
         proxy.is_observed();
}

void Imports::sweep() {
  std::vector<ActorKey> released;
  std::vector<caf::node_id> relayed;
  for (const auto& [key, entry] : entries_) {
    Import& import = *entry.import;
    const bool is_current = import.proxy.is_current(import);
    import.idle_sweeps = is_used(import) ? 0 : import.idle_sweeps + 1;
    if (import.idle_sweeps >= sweeps_before_release &&
        (!is_current || route_.node->forget_if_unused(import.proxy, own_references))) {
      released.push_back(key);
    } else if (is_current && key.node && (relayed.empty() || relayed.back() != key.node)) {
      relayed.push_back(key.node);
    }
  }
  for (const ActorKey& key : released) {
    route_.tell({PacketKind::release, key});
    const Entry entry = remove(key);
    entry.import->proxy.on_released(*entry.import);
  }
  for (const caf::node_id& node : relayed) route_.locator.seek_direct_route(node);
}

}  // namespace ferry::detail
