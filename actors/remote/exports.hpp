#pragma once

#include <list>
#include <unordered_map>

#include "actors/remote/packet.hpp"
#include "core/waits.hpp"

namespace ferry::detail {

class Route;

/// The actors that a route's peer may send to, on the route's thread: this node's, and those that
/// it relays for. It tells the peer when one exits, and how far each has got through its messages.
class Exports {
 public:
  explicit Exports(Route& route);

  /// For an actor whose handle the peer is about to get. However soon it exits, the peer hears why.
  void introduce(const caf::strong_actor_ptr& actor);

  void on_watch(const ActorKey& key);
  void on_release(const ActorKey& key);

  /// For an actor whose exit the peer has been told.
  void forget(const ActorKey& key) { entries_.erase(key); }

  /// Null if it was forgotten, or never given out.
  [[nodiscard]] caf::strong_actor_ptr find(const ActorKey& key) const;

  /// Counts a message that is about to be delivered. An empty one counts as consumed.
  void count(const ActorKey& key, std::uint64_t cost, const caf::message& message);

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
    std::uint64_t unsampled = 0;
  };

  /// CAF does not tell when an actor has handled a message. But it lets go of the message then, and
  /// a second reference shows that. One message in many is kept so, and stands for those before it.
  struct Sample {
    ActorKey actor;
    std::uint64_t cost;
    caf::message message;
  };

  Entry& add(const ActorKey& key, const caf::strong_actor_ptr& actor);
  void report_consumed();

  Route& route_;
  std::unordered_map<ActorKey, Entry, ActorKey::Hash> entries_;
  std::list<Sample> samples_;
  Nanoseconds pause_{};
  Alarm next_look_;
};

}  // namespace ferry::detail
