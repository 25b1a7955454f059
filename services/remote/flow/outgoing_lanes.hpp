#pragma once

#include <optional>
#include <unordered_map>

#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// Picks the lane for each packet that a route sends, on the route's thread. With a peer of wire
/// version 1, that is always the control lane.
///
/// Messages for one actor share a lane. Answers and exits have a lane for each pair of actors, so
/// that they get through to an actor whose mailbox is full. Lanes are not ordered against each
/// other, so a sender that changes lanes first sends an `after` packet, which makes the new lane
/// wait for its last packet in the old one.
class OutgoingLanes {
 public:
  explicit OutgoingLanes(Route& route) noexcept : route_(route) {}

  /// The caller must send exactly one packet in the lane that these return.
  LaneKey for_message(const ActorKey& target, const ActorKey& sender, bool urgent);
  /// The same for a message that is not urgent, from an actor of this node to one of the peer's.
  LaneKey for_direct_message(caf::actor_id target, caf::actor_id sender) {
    if (recent_ && recent_->direct && recent_->target.id == target && recent_->sender.id == sender)
      return repeat(*recent_);
    return for_message({target}, {sender}, false);
  }
  /// The lane for an actor's `down` packet, which is ordered behind all that the actor has sent.
  LaneKey for_down(const ActorKey& actor);

  void on_synced(LaneKey key, std::uint64_t count);

  /// Whether the peer may not yet have read all the messages to, or from, that actor.
  [[nodiscard]] bool in_flight_to(const ActorKey& target) const;
  [[nodiscard]] bool in_flight_from(const ActorKey& sender) const;

  /// Asks how far the peer has read each lane, and closes those that have nothing new.
  void sweep();
  [[nodiscard]] bool empty() const noexcept { return lanes_.empty(); }
  void clear();

 private:
  template <class T>
  using ByActor = std::unordered_map<ActorKey, T, ActorKey::Hash>;

  /// The number of packets sent in a lane, and how many of them the peer is known to have read.
  struct Lane {
    std::uint64_t sent = 0;
    std::uint64_t synced = 0;
    bool syncing = false;
  };

  struct Position {
    LaneKey lane = control_lane;
    std::uint64_t count = 0;
  };

  /// Where one actor's last packet to another went, and their lane for answers and exits.
  struct Pair {
    Position last;
    LaneKey urgent_lane = control_lane;
  };

  /// Caches the last call of `for_message`, which the next one usually repeats.
  struct Recent {
    ActorKey target;
    ActorKey sender;
    bool urgent;
    bool direct;  ///< Whether `for_direct_message` could have made the call.
    Pair* pair;
    Lane* lane;
  };

  static LaneKey repeat(const Recent& recent) noexcept {
    recent.pair->last.count = ++recent.lane->sent;
    return recent.pair->last.lane;
  }
  Lane& open(LaneKey& key);
  [[nodiscard]] bool in_flight(const Position& position) const;
  void put_behind(const Position& earlier, LaneKey key, Lane& lane);

  Route& route_;
  /// The open lanes. Keys are never reused, so a key that is missing here belongs to a lane that
  /// the peer has read to its end.
  std::unordered_map<LaneKey, Lane> lanes_;
  LaneKey last_key_ = control_lane;
  ByActor<LaneKey> lane_to_;
  ByActor<ByActor<Pair>> pairs_;  ///< By sender, and then by target.
  std::optional<Recent> recent_;
};

}  // namespace ferry::detail
