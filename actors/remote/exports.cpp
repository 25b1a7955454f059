#include "actors/remote/exports.hpp"

#include "actors/remote/route.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint64_t cost_per_sample = actor_window / 16;
constexpr std::chrono::microseconds shortest_look{100};
constexpr std::chrono::milliseconds longest_look{50};

}  // namespace

// Letting go of a message can run the application's code, which a timer may not.
Exports::Exports(Route& route)
    : route_(route), next_look_([this] {
        route_.loop->defer([this, alive = route_.shared_from_this()] { report_consumed(); });
      }) {}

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

void Exports::introduce(const caf::strong_actor_ptr& actor) {
  const ActorKey key = route_.key_of(actor);
  if (const auto found = entries_.find(key); found != entries_.end()) [[likely]] {
    found->second.idle_sweeps = 0;
  } else if (actor->node() != route_.peer_node && !route_.has_ended()) {
    add(key, actor);
  }
}

void Exports::on_watch(const ActorKey& key) {
  if (const auto found = entries_.find(key); found != entries_.end()) {
    found->second.watched = true;
    return;
  }
  // This node's own ending needs no packet.
  if (!key.node && key.id == node_actor_id) return;
  Node& node = *route_.node;
  if (const auto actor = key.node ? node.find_for_relay(key.node, key.id, route_)
                                  : node.system.registry().get(key.id)) {
    add(key, actor).watched = true;
  } else {
    const caf::error reason =
        key.node ? caf::exit_reason::remote_link_unreachable : caf::exit_reason::unknown;
    route_.tell({PacketKind::down, {}, key, 0, {}, caf::make_message(reason)});
  }
}

void Exports::on_release(const ActorKey& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  found->second.watched = false;
  found->second.unsampled = 0;
}

caf::strong_actor_ptr Exports::find(const ActorKey& key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() ? found->second.actor : nullptr;
}

void Exports::count(const ActorKey& key, std::uint64_t cost, const caf::message& message) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  found->second.unsampled += cost;
  if (found->second.unsampled < cost_per_sample) return;
  samples_.push_back({key, std::exchange(found->second.unsampled, 0), message});
  pause_ = {};
  report_consumed();
}

void Exports::report_consumed() {
  samples_.remove_if([this](const Sample& sample) {
    const auto actor = find(sample.actor);
    if (actor && !sample.message.empty() && !is_last_copy(sample.message)) return false;
    // A relay has got through its messages when they have left.
    if (const Proxy* relay = as_proxy(actor);
        relay != nullptr && relay->backlog > 0 && !has_exited(actor))
      return false;
    route_.tell({PacketKind::consumed, {}, sample.actor, sample.cost});
    pause_ = {};
    return true;
  });
  pause_ = std::clamp<Nanoseconds>(2 * pause_, shortest_look, longest_look);
  if (!samples_.empty()) route_.loop->start(next_look_, Clock::now() + pause_);
}

void Exports::sweep() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    Entry& entry = next->second;
    next = !entry.watched && !route_.outbox.has_backlog(entry.actor) && ++entry.idle_sweeps > 2
               ? entries_.erase(next)
               : std::next(next);
  }
}

void Exports::clear() {
  next_look_.stop();
  samples_.clear();
  std::exchange(entries_, {});
}

}  // namespace ferry::detail
