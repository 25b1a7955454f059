#pragma once

#include <unordered_map>

#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// The actors that a route's peer may send to, on the route's thread: this node's, and those that
/// it relays for. It tells the peer when one exits, and how far each has got through its messages.
class Exports {
 public:
  explicit Exports(Route& route) noexcept : route_(route) {}

  /// For an actor whose handle the peer is about to get. However soon it exits, the peer hears why.
  void introduce(const caf::strong_actor_ptr& actor);

  void on_watch(const ActorKey& key);
  void on_release(const ActorKey& key);

  /// For an actor whose exit the peer has been told.
  void forget(const ActorKey& key) { entries_.erase(key); }

  /// Null if it was forgotten, or never given out.
  [[nodiscard]] caf::strong_actor_ptr find(const ActorKey& key) const;

  /// The actor has got through messages of that cost.
  void on_consumed(const ActorKey& key, std::uint64_t cost);

  /// Drops those that were introduced a while ago, and that the peer has not watched.
  void sweep();
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  void clear();

 private:
  struct Entry {
    caf::strong_actor_ptr actor;
    std::optional<ExitWatch> exit_watch;
    bool watched = false;
    int idle_sweeps = 0;
    std::uint64_t unreported = 0;
  };

  Entry& add(const ActorKey& key, const caf::strong_actor_ptr& actor);

  Route& route_;
  std::unordered_map<ActorKey, Entry, ActorKey::Hash> entries_;
};

}  // namespace ferry::detail
