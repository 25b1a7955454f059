#pragma once

#include <unordered_map>

#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// The actors that a route's peer may send to: this node's own, and those that it relays for. It
/// tells the peer when one of them exits, and how much of its messages each has handled. It is for
/// the route's thread.
class Exports {
 public:
  explicit Exports(Route& route) noexcept : route_(route) {}

  /// Call it before giving the peer a handle to `actor`. However soon the actor exits, the peer
  /// then learns the reason.
  void introduce(const caf::strong_actor_ptr& actor) {
    if (recent_ == nullptr || recent_->actor != actor) introduce_another(actor);
  }

  void on_watch(const ActorKey& key);
  void on_release(const ActorKey& key);

  /// Call it once the peer has been told of the actor's exit.
  void forget(const ActorKey& key) {
    recent_ = nullptr;
    entries_.erase(key);
  }

  /// Null if it was forgotten, or never given out.
  [[nodiscard]] caf::strong_actor_ptr find(const ActorKey& key) const;

  /// Records that the actor has handled messages of that cost, and now and then tells the peer.
  void on_consumed(const ActorKey& key, std::uint64_t cost);

  /// Drops the actors that the peer has not watched, or no longer watches, for a few sweeps.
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

  void introduce_another(const caf::strong_actor_ptr& actor);
  Entry& add(const ActorKey& key, const caf::strong_actor_ptr& actor);

  Route& route_;
  std::unordered_map<ActorKey, Entry, ActorKey::Hash> entries_;
  const Entry* recent_ = nullptr;  ///< The last one introduced since the last sweep.
};

}  // namespace ferry::detail
