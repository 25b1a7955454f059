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
  entry.exit_watch.emplace(actor,
                           [route = route_.shared_from_this(), key](const caf::error& reason) {
                             route->post([&route = *route, key, reason] {
                               if (const auto gone = route.exports.find(key))
                                 route.outbox.send_down(gone, reason);
                             });
                           });
  route_.keep_open();
  return entry;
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
  if (!key.node && key.id == node_actor_id) return;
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
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    const bool used = entry.watched || route_.outbox.has_backlog(entry.actor) ||
                      route_.outgoing_lanes.in_flight_from(next->first);
    next = !used && ++entry.idle_sweeps > 2 ? entries_.erase(next) : std::next(next);
  }
}

void Exports::clear() {
  recent_ = nullptr;
  std::exchange(entries_, {});
}

}  // namespace ferry::detail
