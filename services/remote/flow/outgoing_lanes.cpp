#include "services/remote/flow/outgoing_lanes.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {

// The lane that `key` names. If that is not open, this opens a new one and updates `key`.
OutgoingLanes::Lane& OutgoingLanes::open(LaneKey& key) {
  if (const auto found = lanes_.find(key); found != lanes_.end()) [[likely]]
    return found->second;
  key = ++last_key_;
  route_.tell({PacketKind::open_lane, {key}});
  route_.keep_open();
  return lanes_[key];
}

bool OutgoingLanes::in_flight(const Position& position) const {
  const auto found = lanes_.find(position.lane);
  return found != lanes_.end() && found->second.synced < position.count;
}

void OutgoingLanes::put_behind(const Position& earlier, LaneKey key, Lane& lane) {
  if (earlier.lane == key || !in_flight(earlier)) return;
  ++lane.sent;
  route_.tell({PacketKind::after, {earlier.lane}, {}, earlier.count}, key);
}

LaneKey OutgoingLanes::for_message(const ActorKey& target, const ActorKey& sender, bool urgent) {
  if (!route_.has_lanes()) return control_lane;
  if (recent_ && recent_->target == target && recent_->sender == sender &&
      recent_->urgent == urgent) [[likely]]
    return repeat(*recent_);
  Pair& pair = pairs_[sender][target];
  LaneKey& key = urgent ? pair.urgent_lane : lane_to_[target];
  Lane& lane = open(key);
  put_behind(pair.last, key, lane);
  pair.last = {key, ++lane.sent};
  recent_ = Recent{target, sender, urgent, !urgent && !target.node && !sender.node, &pair, &lane};
  return key;
}

LaneKey OutgoingLanes::for_down(const ActorKey& actor) {
  if (!in_flight_from(actor)) return control_lane;
  recent_.reset();
  ByActor<Pair>& pairs = pairs_[actor];
  Pair& down = pairs[ActorKey()];
  Lane& lane = open(down.urgent_lane);
  for (const auto& [target, pair] : pairs) put_behind(pair.last, down.urgent_lane, lane);
  down.last = {down.urgent_lane, ++lane.sent};
  return down.urgent_lane;
}

void OutgoingLanes::on_synced(LaneKey key, std::uint64_t count) {
  const auto found = lanes_.find(key);
  if (found == lanes_.end()) return;
  found->second.synced = std::min(count, found->second.sent);
  found->second.syncing = false;
}

bool OutgoingLanes::in_flight_to(const ActorKey& target) const {
  const auto key = lane_to_.find(target);
  const auto lane = key != lane_to_.end() ? lanes_.find(key->second) : lanes_.end();
  return lane != lanes_.end() && lane->second.synced < lane->second.sent;
}

bool OutgoingLanes::in_flight_from(const ActorKey& sender) const {
  const auto found = pairs_.find(sender);
  return found != pairs_.end() && std::ranges::any_of(found->second, [this](const auto& each) {
           return in_flight(each.second.last);
         });
}

void OutgoingLanes::sweep() {
  recent_.reset();
  for (auto next = lanes_.begin(); next != lanes_.end();) {
    auto& [key, lane] = *next;
    if (lane.synced == lane.sent) {
      route_.tell({PacketKind::close_lane, {key}});
      next = lanes_.erase(next);
      continue;
    }
    if (!std::exchange(lane.syncing, true))
      route_.tell({PacketKind::sync, {}, {}, ++lane.sent}, key);
    ++next;
  }
  std::erase_if(lane_to_, [this](const auto& each) { return !lanes_.contains(each.second); });
  for (auto& [sender, pairs] : pairs_) {
    std::erase_if(pairs, [this](const auto& each) {
      return !in_flight(each.second.last) && !lanes_.contains(each.second.urgent_lane);
    });
  }
  std::erase_if(pairs_, [](const auto& each) { return each.second.empty(); });
}

void OutgoingLanes::clear() {
  recent_.reset();
  lanes_.clear();
  lane_to_.clear();
  pairs_.clear();
}

}  // namespace ferry::detail
