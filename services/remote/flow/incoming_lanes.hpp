#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "actors/endpoint/state.hpp"
#include "services/remote/codec.hpp"

// Restores the order of one sender's packets that arrive in different lanes.

namespace ferry::detail {

class Route;

/// A packet that has not been deserialized yet, with the attachments that came ahead of it.
struct Incoming {
  LaneKey lane = control_lane;
  Buffer packet;
  std::vector<Arrived> attachments;
  std::uint64_t cost = 0;
};

/// The receiving end of `OutgoingLanes`, on the route's thread. It joins each lane's packets with
/// their attachments. When an `after` packet says that a lane must wait for another, it keeps that
/// lane's packets back. Calls that handle the peer's input return false if it breaks the protocol.
class IncomingLanes {
 public:
  explicit IncomingLanes(Route& route) : route_(route) { lanes_[control_lane]; }

  [[nodiscard]] bool on_active_message(Tag id, std::span<const std::byte> header, Buffer data);

  /// For `open_lane`, `close_lane`, `after` and `sync`.
  [[nodiscard]] bool on_packet(const Packet& packet, LaneKey key);

  /// Whether another lane waits for packets that are yet to come in this one.
  [[nodiscard]] bool is_awaited(LaneKey key) const;

  /// For reading a lane's next packets without this class: its count of packets read, which the
  /// caller keeps up. Null if the lane waits, is awaited or is in the middle of a message. It is
  /// valid until the next call of `on_active_message` or `clear`.
  [[nodiscard]] std::uint64_t* count_of_free_lane(LaneKey key);

  /// Drops the packets that still wait, because those that they were waiting for were lost with the
  /// connection.
  void clear() { lanes_.clear(); }

 private:
  struct Kept {
    Incoming incoming;
    Charge charge;
  };

  struct Lane {
    /// Attachments whose packet has not come yet. They are not charged to the budgets, because that
    /// charge could keep the packet itself from arriving.
    Incoming partial;
    std::uint64_t packets_read = 0;
    bool waiting = false;
    std::list<Kept> kept;
    /// The lanes that wait for this one, by the number of packets that it must have read.
    std::multimap<std::uint64_t, LaneKey> waiters;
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
