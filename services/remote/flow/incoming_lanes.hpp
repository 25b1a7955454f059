#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "actors/endpoint/state.hpp"
#include "services/remote/codec.hpp"

namespace ferry::detail {

class Route;

/// A packet that has not been read yet, with the buffers that came ahead of it.
struct Incoming {
  LaneKey lane = control_lane;
  Buffer packet;
  std::vector<Arrived> attachments;
  std::uint64_t cost = 0;
};

/// The other end of `OutgoingLanes`, on the route's thread. It joins each lane's packets with their
/// buffers, and keeps a lane's packets back while an `after` there waits for another lane.
/// The calls that return a `bool` return false if the peer has broken the protocol.
class IncomingLanes {
 public:
  explicit IncomingLanes(Route& route) : route_(route) { lanes_[control_lane]; }

  [[nodiscard]] bool on_active_message(ActiveMessage& message);

  /// For `open_lane`, `close_lane`, `after` and `sync`.
  [[nodiscard]] bool on_packet(const Packet& packet, LaneKey key);

  /// Whether another lane waits for packets that are yet to come in this one.
  [[nodiscard]] bool is_awaited(LaneKey key) const;

  /// Drops what still waits: the packets that it was to follow were lost with the connection.
  void clear() { lanes_.clear(); }

 private:
  struct Kept {
    Incoming incoming;
    Charge charge;
  };

  struct Lane {
    /// Not charged to the budgets until its packet comes, which the charge might keep out.
    Incoming partial;
    std::uint64_t packets_read = 0;
    bool waiting = false;
    std::list<Kept> kept;
    std::multimap<std::uint64_t, LaneKey> waiters;  ///< By the count that they wait for.
  };

  bool read(Lane& lane, Incoming& incoming);
  void advance(Lane& lane, std::uint64_t packets_read);
  bool read_resumed();
  bool close(LaneKey key);

  Route& route_;
  std::unordered_map<LaneKey, Lane> lanes_;
  std::list<LaneKey> resumed_;
};

}  // namespace ferry::detail
