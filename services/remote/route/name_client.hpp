#pragma once

#include <map>

#include "core/runtime/pending.hpp"
#include "ferry/actor/remote.hpp"
#include "services/remote/names.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;
class Snapshot;

/// Lookups, watches of names and remote spawns on one route: it sends this side's queries, and
/// answers the peer's. It is for the route's thread.
class NameClient {
 public:
  class PendingQuery;

  explicit NameClient(Route& route) noexcept : route_(route) {}

  /// Any thread.
  static Future<caf::strong_actor_ptr> ask(const Endpoint& peer, ActorQuery query);

  /// The peer's hello has arrived, so the queries that waited for it can be sent.
  void on_hello();

  /// Answers a query from the peer. `read` is the outcome of deserializing the packet's message.
  void on_query(Packet& packet, const Result<void>& read);
  void on_cancel(std::uint64_t serial);
  /// The peer has got a handle to that actor.
  void on_claimed(const ActorKey& key);
  void on_answer(const Packet& packet, const Result<void>& read);

  [[nodiscard]] bool empty() const noexcept { return pending_.empty() && watches_.empty(); }
  void end(const Error& ending);
  void add_to_snapshot(Snapshot& snapshot) const;

 private:
  struct Watched {
    std::string name;
    ActorKey known;
  };

  void send(std::uint64_t serial, PendingQuery& pending);
  LaneKey lane_for(const ActorQuery& query);
  void send_cancel(std::uint64_t serial, const ActorQuery& query);
  void answer(std::uint64_t serial, const Result<Names::Binding>& outcome);
  void answer_watches();
  Result<Names::Binding> spawn(Packet& packet);

  Route& route_;
  std::map<std::uint64_t, PendingQuery*> pending_;
  /// Actors spawned for the peer, which does not have their handles yet. They are killed if the
  /// query is cancelled or the connection ends first.
  std::map<std::uint64_t, caf::actor> unclaimed_;
  std::uint64_t last_serial_ = 0;
  std::map<std::uint64_t, Watched> watches_;
};

}  // namespace ferry::detail
