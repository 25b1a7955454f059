#pragma once

#include <deque>
#include <map>

#include "services/remote/flow/deliveries.hpp"

namespace ferry::detail {

/// Keeps one actor's messages in order when they change their route: the receiving side of
/// `Handovers`, on the route's thread. What comes behind a start marker waits here, within the
/// receive budgets, until the end marker has come by the old route.
class ReorderBuffer {
 public:
  explicit ReorderBuffer(Route& route) noexcept : route_(route) {}

  [[nodiscard]] bool empty() const noexcept { return queues_.empty(); }

  /// Passes a message on to `Deliveries`, now or later.
  void add(const ActorKey& key, const caf::strong_actor_ptr& target, Delivery&& delivery);

  /// Calls `then` once all that this route has had from `sender` is in the mailboxes.
  void after_all_from(const caf::strong_actor_ptr& sender, Function<void()> then);

  /// Passes everything on, because the connection is ending.
  void release_all();

 private:
  using Actor = const caf::actor_control_block*;
  using Pair = std::pair<Actor, Actor>;  ///< The sender and the target.

  struct Kept {
    Delivery delivery;
    Charge charge;
  };

  struct Queue {
    ActorKey key;
    caf::strong_actor_ptr target;
    caf::strong_actor_ptr sender;
    std::uint64_t token = 0;  ///< That of the end marker which it waits for.
    std::deque<Kept> kept = {};
  };

  std::optional<std::uint64_t> pass(const ActorKey& key, const caf::strong_actor_ptr& target,
                                    Delivery&& delivery);
  void resume(const Pair& pair);
  [[nodiscard]] bool has_any_from(Actor sender) const;

  Route& route_;
  std::map<Pair, Queue> queues_;
  std::multimap<Actor, Function<void()>> followers_;
  bool releasing_ = false;
};

}  // namespace ferry::detail
