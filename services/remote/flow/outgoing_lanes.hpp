#pragma once

#include <optional>
#include <unordered_map>

#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// Picks the lane for each packet that a route sends, on the route's thread. With a peer that has
/// no lanes it is always the control lane.
///
/// Messages for one actor share a lane. Answers and exits have one for each pair of actors, so that
/// they get through to an actor whose mailbox is full. Lanes are not ordered against each other, so
/// a sender that changes lanes first sends an `after` that names its last packet in the other.
class OutgoingLanes {
 public:
  explicit OutgoingLanes(Route& route) noexcept : route_(route) {}

  /// The caller must send exactly one packet in the lane that these return.
  LaneKey for_message(const ActorKey& target, const ActorKey& sender, bool urgent);
  /// Behind all that the actor has sent.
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

  /// Its counts are of packets.
  struct Lane {
    std::uint64_t sent = 0;
    std::uint64_t synced = 0;
    bool syncing = false;
  };

  struct Position {
    LaneKey lane = control_lane;
    std::uint64_t count = 0;
  };

  /// What one actor has sent to another.
  struct Pair {
    Position last;
    LaneKey urgent_lane = control_lane;
  };

  /// The last call of `for_message`, which the next one usually repeats.
  struct Recent {
    ActorKey target;
    ActorKey sender;
    bool urgent;
    Pair* pair;
    Lane* lane;
  };

  Lane& open(LaneKey& key);
  [[nodiscard]] bool in_flight(const Position& position) const;
  void put_behind(const Position& earlier, LaneKey key, Lane& lane);

  Route& route_;
  /// Keys are never used again, so one that is not here stands for a lane that was read to its end.
  std::unordered_map<LaneKey, Lane> lanes_;
  LaneKey last_key_ = control_lane;
  ByActor<LaneKey> lane_to_;
  ByActor<ByActor<Pair>> pairs_;  ///< By sender, and then by target.
  std::optional<Recent> recent_;
};

}  // namespace ferry::detail
