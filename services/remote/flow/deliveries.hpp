#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "actors/caf/wake_ups.hpp"
#include "actors/endpoint/state.hpp"
#include "services/remote/packet.hpp"

// The receiving side of flow control for remote actors.

namespace ferry::detail {

class Route;

/// A message from the peer that has been deserialized.
struct Delivery {
  caf::strong_actor_ptr sender;
  caf::message_id id;
  SharedContent content;
  LaneKey lane;
  std::uint64_t cost;
};

/// Puts a route's incoming messages into their actors' mailboxes, and charges them to the receive
/// budgets until the actors have handled them, even after the connection has ended. It is for the
/// route's thread.
///
/// A message is held here while its actor has `actor_window` bytes in its mailbox. A request is
/// also held while the `AnswerBacklog` has no room for its answer. Later messages of the same
/// sender wait behind a held one.
class Deliveries final : Job, Stoppable {
 public:
  explicit Deliveries(Route& route);

  void add(const ActorKey& key, const caf::strong_actor_ptr& actor, Delivery&& delivery);

  /// These deliver held messages, ignoring the limits.
  void release_from(const caf::strong_actor_ptr& sender);
  /// Those of `sender` for one actor, or with no sender, all for that actor.
  void release(const ActorKey& key, const caf::strong_actor_ptr& sender);
  void release_all();

  /// Schedules a check of the held messages. Call it when one may have become deliverable.
  void look_soon() noexcept;

  void add_to_snapshot(Snapshot& snapshot) const;

  WakeUps wake_ups;  ///< Plain messages are enqueued in this context.

 private:
  using Sender = const caf::actor_control_block*;

  /// Consecutive messages in a mailbox. CAF does not report when an actor has handled a message,
  /// but it then drops its reference. So this keeps a second reference to the last message, and
  /// once that is the only one, the whole batch has been handled.
  struct Batch {
    LaneKey lane;
    /// The priority, and whether they are answers. CAF keeps order only within one kind.
    caf::message_id kind;
    Charge charge;
    SharedContent last = {};
    std::uint64_t cost = 0;
    std::uint64_t messages = 0;
    std::uint64_t requests = 0;
  };

  struct Held {
    std::uint64_t serial;
    Delivery delivery;
    Charge charge;
  };

  /// One local actor, with this route's messages that are in its mailbox or held for it.
  struct Target {
    ActorKey key;
    caf::strong_actor_ptr actor;
    std::list<Batch> batches;
    std::uint64_t window_used = 0;
    std::uint64_t requests = 0;
    /// How many requests it may have, whatever other actors have.
    std::uint64_t requests_guaranteed = 1;
    std::optional<TimePoint> stalled_since;
    std::optional<TimePoint> unchanged_since;
    TimePoint next_reap;
    /// The serial number at which it last got a held message.
    std::uint64_t last_admitted = 0;
    std::unordered_map<Sender, std::list<Held>> held;
    /// The senders in `held`, by the serial number of their oldest message.
    std::map<std::uint64_t, Sender> oldest_held;
  };

  Target& target_for(const ActorKey& key, const caf::strong_actor_ptr& actor);
  Target& find_or_add_target(const ActorKey& key, const caf::strong_actor_ptr& actor);
  [[nodiscard]] bool has_room(const Target& target, const Delivery& delivery) const;
  [[nodiscard]] bool waits_for_answers(const Target& target, const Delivery& delivery) const;
  void hold(Target& target, Delivery&& delivery);
  void deliver_oldest(Target& target, Sender sender);
  void release_from(Target& target, Sender sender);
  void release_all(Target& target);
  Batch& batch_for(Target& target, const Delivery& delivery);
  void put_in_mailbox(Target& target, Delivery&& delivery);
  bool reap(Target& target);
  bool reap_if_due(Target& target, TimePoint now);
  bool admit(Target& target);
  bool admit_in_turn();
  void look_within(Nanoseconds pause);
  void run() noexcept override;
  void on_executor_close() noexcept override;
  void rest();

  Route& route_;
  /// Held while there is a target, because the charges refer to the endpoint's budgets.
  std::shared_ptr<EndpointState> endpoint_;
  std::unordered_map<ActorKey, Target, ActorKey::Hash> targets_;
  Target* recent_ = nullptr;
  std::uint64_t requests_ = 0;
  std::uint64_t held_count_ = 0;
  std::uint64_t last_serial_ = 0;
  Nanoseconds pause_{};
  Alarm next_look_;
};

}  // namespace ferry::detail
