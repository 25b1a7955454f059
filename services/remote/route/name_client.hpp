#pragma once

#include <map>

#include "core/runtime/pending.hpp"
#include "ferry/actor/remote.hpp"
#include "services/remote/names.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// Both ends of lookups, watches of names and remote spawns, on one route's thread.
class NameClient {
 public:
  class PendingQuery;

  explicit NameClient(Route& route) noexcept : route_(route) {}

  /// Any thread.
  static Future<caf::strong_actor_ptr> ask(const Endpoint& peer, ActorQuery query);

  /// The peer's hello has come, so the questions that waited for it can go.
  void on_hello();

  /// `read` is how reading the packet's message went.
  void on_query(Packet& packet, const Result<void>& read);
  void on_cancel(std::uint64_t serial);
  /// The peer has got a handle to that actor.
  void on_claimed(const ActorKey& key);
  void on_answer(const Packet& packet, const Result<void>& read);

  [[nodiscard]] bool empty() const noexcept { return pending_.empty() && watches_.empty(); }
  void end(const Error& ending);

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
  /// Spawned for the peer, which does not have them yet. They are killed if it never will.
  std::map<std::uint64_t, caf::actor> unclaimed_;
  std::uint64_t last_serial_ = 0;
  std::map<std::uint64_t, Watched> watches_;
};

}  // namespace ferry::detail
