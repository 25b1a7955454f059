#pragma once

#include <atomic>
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

  /// Null if it was forgotten, or never given out.
  [[nodiscard]] caf::strong_actor_ptr find(const ActorKey& key) const;

  /// Records that the actor has handled messages of that cost, and now and then tells the peer.
  void on_consumed(const ActorKey& key, std::uint64_t cost);

  /// Drops the actors that the peer has not watched, or no longer watches, for a few sweeps.
  void sweep();
  [[nodiscard]] bool empty() const noexcept { return entries_.empty() && !node_is_watched_; }
  void clear();

 private:
  /// An exit that the peer has not been told yet.
  struct Exit {
    explicit Exit(caf::error its_reason) : reason(std::move(its_reason)) {}

    caf::error reason;
    std::size_t routes_to_drain = 0;
    std::atomic<std::size_t> routes_not_asked{0};
    int sweeps = 0;
  };

  struct Entry {
    std::shared_ptr<Exit> exit;
    caf::strong_actor_ptr actor;
    std::optional<ExitWatch> exit_watch;
    bool watched = false;
    int idle_sweeps = 0;
    std::uint64_t unreported = 0;
  };

  void on_exit(const ActorKey& key, const caf::error& reason);
  void send_down(const ActorKey& key, const Exit& exit);
  void introduce_another(const caf::strong_actor_ptr& actor);
  Entry& add(const ActorKey& key, const caf::strong_actor_ptr& actor);

  Route& route_;
  std::unordered_map<ActorKey, Entry, ActorKey::Hash> entries_;
  const Entry* recent_ = nullptr;  ///< The last one introduced since the last sweep.
  bool node_is_watched_ = false;
};

}  // namespace ferry::detail
