#include "services/remote/flow/incoming_lanes.hpp"

#include <limits>

#include "services/remote/route/route.hpp"

namespace ferry::detail {

bool IncomingLanes::on_active_message(Tag id, std::span<const std::byte> header, Buffer data) {
  const LaneKey key = lane_of_id(id);
  const auto found = lanes_.find(key);
  if (found == lanes_.end()) return false;
  Lane& lane = found->second;
  Incoming& partial = lane.partial;
  partial.cost += data.size();
  if (partial.cost > route_.most_received) return false;
  if (id == attachment_id_in(key)) {
    auto arrived = read_attachment(header, std::move(data));
    if (!arrived || partial.attachments.size() == most_attachments) return false;
    partial.attachments.push_back(std::move(*arrived));
    return true;
  }
  const std::uint64_t cost =
      std::exchange(partial.cost, 0) + actor_message_overhead * (1 + partial.attachments.size());
  Incoming incoming{key, std::move(data), std::exchange(partial.attachments, {}), cost};
  if (!lane.waiting) [[likely]]
    return read(lane, incoming) && read_resumed();
  lane.kept.push_back({std::move(incoming), route_.charge(key, cost)});
  return true;
}

// Reading a packet can end the route, so the caller must not use `lane` afterwards.
bool IncomingLanes::read(Lane& lane, Incoming& incoming) {
  advance(lane, lane.packets_read + 1);
  return route_.on_incoming(incoming);
}

void IncomingLanes::advance(Lane& lane, std::uint64_t packets_read) {
  lane.packets_read = packets_read;
  while (!lane.waiters.empty() && lane.waiters.begin()->first <= packets_read)
    resumed_.push_back(lane.waiters.extract(lane.waiters.begin()).mapped());
}

bool IncomingLanes::read_resumed() {
  while (!resumed_.empty()) {
    const LaneKey key = resumed_.front();
    resumed_.pop_front();
    auto found = lanes_.find(key);
    if (found != lanes_.end()) found->second.waiting = false;
    for (; found != lanes_.end() && !found->second.waiting && !found->second.kept.empty();
         found = lanes_.find(key)) {
      Kept next = std::move(found->second.kept.front());
      found->second.kept.pop_front();
      if (!read(found->second, next.incoming)) return false;
    }
  }
  return true;
}

bool IncomingLanes::on_packet(const Packet& packet, LaneKey key) {
  const LaneKey named = packet.target.id;
  const bool is_control =
      packet.kind == PacketKind::open_lane || packet.kind == PacketKind::close_lane;
  if (!route_.has_lanes() || is_control != (key == control_lane)) return false;
  if (packet.kind == PacketKind::open_lane)
    return named <= last_lane && lanes_.try_emplace(named).second;
  if (packet.kind == PacketKind::close_lane) return close(named);
  Lane& lane = lanes_.at(key);
  if (packet.kind == PacketKind::sync) {
    // Take the sender's count, which includes packets that were dropped here for lack of memory.
    advance(lane, packet.word);
    route_.tell({PacketKind::synced, {key}, {}, packet.word});
  } else if (const auto earlier = lanes_.find(named);
             earlier != lanes_.end() && earlier->second.packets_read < packet.word) {
    earlier->second.waiters.emplace(packet.word, key);
    lane.waiting = true;
    route_.deliveries.look_soon();
  }
  return true;
}

bool IncomingLanes::close(LaneKey key) {
  const auto found = lanes_.find(key);
  if (key == control_lane || found == lanes_.end() || found->second.waiting) return false;
  advance(found->second, std::numeric_limits<std::uint64_t>::max());
  lanes_.erase(found);
  return true;
}

std::uint64_t* IncomingLanes::count_of_free_lane(LaneKey key) {
  const auto found = lanes_.find(key);
  if (found == lanes_.end() || found->second.waiting || !found->second.waiters.empty() ||
      !found->second.partial.attachments.empty())
    return nullptr;
  return &found->second.packets_read;
}

bool IncomingLanes::is_awaited(LaneKey key) const {
  const auto found = lanes_.find(key);
  return found != lanes_.end() && !found->second.waiters.empty();
}

}  // namespace ferry::detail
