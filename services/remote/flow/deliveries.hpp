#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "actors/endpoint/state.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// A message from the peer that has been read.
struct Delivery {
  caf::strong_actor_ptr sender;
  caf::message_id id;
  caf::message message;
  LaneKey lane;
  std::uint64_t cost;
};

/// A route's messages from when they are read until their actors have got through them, on the
/// route's thread. All that time they are charged to the receive budgets, also once the connection
/// has ended.
///
/// A message is held here while its actor has a window's worth in its mailbox, and a request also
/// while the `AnswerBacklog` could not take its answer. Later ones of its sender wait behind it.
class Deliveries final : Job, Stoppable {
 public:
  explicit Deliveries(Route& route);

  void add(const ActorKey& key, const caf::strong_actor_ptr& actor, Delivery delivery);

  /// These deliver what is held, room or not.
  void release_from(const caf::strong_actor_ptr& sender);
  void release_all();

  /// Call it when something that is held may have become free to go.
  void look_soon() noexcept;

 private:
  using Sender = const caf::actor_control_block*;

  /// Messages in a mailbox. CAF does not tell when an actor has handled one. But it lets go of the
  /// message then, and a second reference shows that. So the last stands for them all.
  struct Batch {
    LaneKey lane;
    caf::message_id kind;  ///< The priority, and whether they are answers: each has its own order.
    Charge charge;
    caf::message last = {};
    std::uint64_t cost = 0;
    std::uint64_t requests = 0;
  };

  struct Held {
    std::uint64_t serial;
    Delivery delivery;
    Charge charge;
  };

  /// What one actor has from this route.
  struct Target {
    ActorKey key;
    caf::strong_actor_ptr actor;
    std::list<Batch> batches;
    std::uint64_t window_used = 0;
    std::uint64_t requests = 0;
    std::uint64_t requests_guaranteed = 1;  ///< It may have so many whatever other actors have.
    std::optional<TimePoint> stalled_since;
    std::optional<TimePoint> unchanged_since;
    TimePoint next_reap;
    std::uint64_t last_admitted = 0;  ///< A serial number.
    std::unordered_map<Sender, std::list<Held>> held;
    std::map<std::uint64_t, Sender> oldest_held;  ///< Each sender's first, by its serial number.
  };

  Target& target_for(const ActorKey& key, const caf::strong_actor_ptr& actor);
  [[nodiscard]] bool has_room(const Target& target, const Delivery& delivery) const;
  [[nodiscard]] bool waits_for_answers(const Target& target, const Delivery& delivery) const;
  void hold(Target& target, Delivery delivery);
  void deliver_oldest(Target& target, Sender sender);
  void release_from(Target& target, Sender sender);
  void release_all(Target& target);
  Batch& batch_for(Target& target, const Delivery& delivery);
  void put_in_mailbox(Target& target, Delivery delivery);
  bool reap(Target& target);
  bool reap_if_due(Target& target, TimePoint now);
  bool admit(Target& target);
  bool admit_in_turn();
  void look_within(Nanoseconds pause);
  void run() noexcept override;
  void on_executor_close() noexcept override;
  void rest();

  Route& route_;
  std::shared_ptr<EndpointState> endpoint_;  ///< Set while there is a target: charges refer to it.
  std::unordered_map<ActorKey, Target, ActorKey::Hash> targets_;
  Target* recent_ = nullptr;
  std::uint64_t requests_ = 0;
  std::uint64_t held_count_ = 0;
  std::uint64_t last_serial_ = 0;
  Nanoseconds pause_{};
  Alarm next_look_;
};

}  // namespace ferry::detail
