#include "services/remote/route/exports.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint64_t cost_per_report = actor_window / 16;

}  // namespace

Exports::Entry& Exports::add(const ActorKey& key, const caf::strong_actor_ptr& actor) {
  Entry& entry = entries_[key];
  entry.actor = actor;
  if (!key.node) route_.node->system.registry().put(actor->id(), actor);
  entry.exit_watch.emplace(
      actor, [route = route_.shared_from_this(), key](const caf::error& reason) {
        route->post([&exports = route->exports, key, reason] { exports.on_exit(key, reason); });
      });
  route_.keep_open();
  return entry;
}

// The down message must come after the actor's last message, which may have taken another
// connection to the same node. So those are drained first.
void Exports::on_exit(const ActorKey& key, const caf::error& reason) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.exit) return;
  const auto exit = std::make_shared<Exit>(reason);
  found->second.exit = exit;
  const caf::strong_actor_ptr actor = found->second.actor;
  const auto on_drained = [route = route_.shared_from_this(), key, exit] {
    route->post([&exports = route->exports, key, exit] {
      if (--exit->routes_to_drain == 0) exports.send_down(key, *exit);
    });
  };
  for (const auto& other : route_.node->routes.all_direct(route_.peer_node)) {
    if (other.get() == &route_ || !other->has_lanes()) continue;
    ++exit->routes_to_drain;
    ++exit->routes_not_asked;
    const std::uint64_t token = route_.node->handovers.expect_drained(other, on_drained);
    other->post([&other = *other, actor, key, token, exit] {
      --exit->routes_not_asked;
      other.outbox.after_backlog_of(actor, [&other, key, token] {
        if (other.is_open())
          other.tell({PacketKind::drain, {}, key, token}, other.outgoing_lanes.for_down(key));
      });
    });
  }
  if (exit->routes_to_drain == 0) send_down(key, *exit);
}

void Exports::send_down(const ActorKey& key, const Exit& exit) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.exit.get() != &exit) return;
  route_.outbox.after_backlog_of(found->second.actor, [this, key, exit = found->second.exit] {
    const auto entry = entries_.find(key);
    if (entry == entries_.end() || entry->second.exit != exit) return;
    route_.tell_down(key, exit->reason);
    recent_ = nullptr;
    entries_.erase(key);
  });
}

void Exports::introduce_another(const caf::strong_actor_ptr& actor) {
  const ActorKey key = route_.key_of(actor);
  if (const auto found = entries_.find(key); found != entries_.end()) [[likely]] {
    found->second.idle_sweeps = 0;
    recent_ = &found->second;
  } else if (actor->node() != route_.peer_node && !route_.has_ended()) {
    add(key, actor);
  }
}

void Exports::on_watch(const ActorKey& key) {
  if (const auto found = entries_.find(key); found != entries_.end()) {
    found->second.watched = true;
    return;
  }
  // A watch of this whole node needs no entry: the peer sees the node go when the connection ends.
  if (!key.node && key.id == node_actor_id) {
    node_is_watched_ = true;
    return route_.keep_open();
  }
  Node& node = *route_.node;
  if (const auto actor = key.node ? node.find_for_relay(key.node, key.id, route_)
                                  : node.system.registry().get(key.id)) {
    add(key, actor).watched = true;
  } else {
    const caf::error reason =
        key.node ? caf::exit_reason::remote_link_unreachable : caf::exit_reason::unknown;
    route_.tell_down(key, reason);
  }
}

void Exports::on_release(const ActorKey& key) {
  if (!key.node && key.id == node_actor_id) node_is_watched_ = false;
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  found->second.watched = false;
  found->second.unreported = 0;
}

caf::strong_actor_ptr Exports::find(const ActorKey& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() ? found->second.actor : nullptr;
}

void Exports::on_consumed(const ActorKey& key, std::uint64_t cost) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  found->second.unreported += cost;
  if (found->second.unreported >= cost_per_report)
    route_.tell({PacketKind::consumed, {}, key, std::exchange(found->second.unreported, 0)});
}

void Exports::sweep() {
  recent_ = nullptr;
  std::vector<std::pair<ActorKey, std::shared_ptr<Exit>>> overdue;
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    if (entry.exit && entry.exit->routes_not_asked > 0 && ++entry.exit->sweeps > 2)
      overdue.emplace_back(next->first, entry.exit);
    const bool used = entry.watched || entry.exit || route_.outbox.has_backlog(entry.actor) ||
                      route_.outgoing_lanes.in_flight_from(next->first);
    next = !used && ++entry.idle_sweeps > 2 ? entries_.erase(next) : std::next(next);
  }
  // The other route is on a local worker that nobody drives.
  for (const auto& [key, exit] : overdue) send_down(key, *exit);
}

void Exports::clear() {
  recent_ = nullptr;
  std::exchange(entries_, {});
}

}  // namespace ferry::detail
