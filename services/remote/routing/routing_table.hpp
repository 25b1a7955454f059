#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "actors/caf/compat.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/timer.hpp"
#include "protocol/handshake/handshake.hpp"

namespace ferry::detail {

class Route;
class WorkerState;

/// How to reach each other node: its direct routes, a relay, and its address. Every call works from
/// any thread, takes no other lock and calls nothing back.
class RoutingTable {
 public:
  struct Way {
    std::shared_ptr<Route> route;  ///< The best: direct before relayed.
    bool is_direct = false;
    bool can_dial = false;  ///< It has an address, or a connection to it is being opened.
  };

  struct Address {
    WorkerAddress address;
    std::weak_ptr<WorkerState> dialler;
    /// Set by the cluster. Any other is forgotten with the node's last handle, or when it fails.
    bool is_kept = false;
  };

  /// One attempt to get a direct route.
  struct Dial {
    std::uint64_t number = 0;
    std::weak_ptr<WorkerState> worker;
    std::vector<Function<void(const Result<void>&)>> waiters = {};
  };

  [[nodiscard]] Way find(const caf::node_id& node) const;
  [[nodiscard]] std::shared_ptr<Route> find_direct(const caf::node_id& node) const;
  /// Includes those that are closing.
  [[nodiscard]] std::vector<std::shared_ptr<Route>> all_direct(const caf::node_id& node) const;

  /// For a route whose peer has said hello. Returns the serial numbers of this node's connections
  /// to the peer that have ended lately.
  std::vector<std::uint64_t> add(const std::shared_ptr<Route>& route);
  /// With `remember`, the peer is told of the ending by its later connections.
  void remove(const Route& route, bool remember);

  void note_relay(const caf::node_id& node, Route& route);
  void forget_relay(const caf::node_id& node, const Route& route);

  void set_address(const caf::node_id& node, Address address);
  /// Returns the dial that was under way, if `and_relay`.
  std::optional<Dial> forget_address(const caf::node_id& node, bool and_relay);
  [[nodiscard]] std::optional<Address> address_of(const caf::node_id& node) const;

  /// The node that ran in that context, if it has no direct route now. One that Ferry dials is
  /// left out, because a connection that was made for something else may not last.
  [[nodiscard]] std::optional<caf::node_id> cut_off_node_in(const ContextId& context) const;

  /// Whether it is time to look for a direct route to a relayed node again. The pauses double.
  bool is_time_to_seek(const caf::node_id& node, TimePoint now);

  /// False if a dial is under way already, or there is a direct route.
  bool begin_dial(const caf::node_id& node, Dial dial);
  /// Takes `on_end`, unless no dial is under way.
  bool await_dial(const caf::node_id& node, Function<void(const Result<void>&)>& on_end);
  /// Nothing if that dial has been given up.
  std::optional<Dial> end_dial(const caf::node_id& node, std::uint64_t number, bool refused);
  /// Null unless a dial is under way.
  [[nodiscard]] std::shared_ptr<WorkerState> dialler_of(const caf::node_id& node) const;
  /// The nodes that are being dialled from `worker`.
  [[nodiscard]] std::vector<caf::node_id> dialled_from(const WorkerState& worker) const;

  /// For a node to which no handle is left.
  void forget_if_unused(const caf::node_id& node);
  void clear();

 private:
  struct Entry {
    std::vector<std::shared_ptr<Route>> direct;  ///< The oldest first.
    std::weak_ptr<Route> relay;
    std::optional<Address> address;
    bool has_had_address = false;
    std::optional<ContextId> context;
    std::optional<Dial> dial;
    TimePoint next_seek;
    Nanoseconds seek_pause{};
  };

  struct Ended {
    caf::node_id node;
    std::uint64_t serial;
  };

  [[nodiscard]] const Entry* entry_of(const caf::node_id& node) const;
  static std::shared_ptr<Route> best_of(const Entry& entry);

  mutable std::mutex mutex_;
  std::unordered_map<caf::node_id, Entry> entries_;
  std::deque<Ended> ended_;
};

}  // namespace ferry::detail
