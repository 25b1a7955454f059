#pragma once

#include <mutex>

#include "services/remote/route/import.hpp"
#include "services/remote/routing/answer_routes.hpp"
#include "services/remote/routing/held_messages.hpp"
#include "services/remote/routing/last_routes.hpp"

namespace ferry::detail {

class Node;

/// The local stand-in for an actor of another node. A message to it is serialized on the sender's
/// thread, and leaves by the proxy's current import. It outlives connections: when its route is
/// lost, its monitors and links fire, and it takes another route when it is next used.
///
/// Every call works from any thread.
class Proxy final : public InlineActor {
 public:
  Proxy(caf::actor_config& config, std::shared_ptr<Node> its_owner)
      : InlineActor(config), owner(std::move(its_owner)) {}

  /// Null while it has no route.
  [[nodiscard]] std::shared_ptr<Import> current() const;
  [[nodiscard]] bool is_current(const Import& import) const;

  /// Its handle has come by `route`. If it has no route, it takes that one or a better one.
  void offer(Route& route);

  /// Call it when the routes to its node have changed. It takes a direct route in place of a
  /// relayed one. With no route it takes one if it is in use, or if `eagerly` and there is a direct
  /// one.
  void review(bool eagerly = false);

  /// These are called by the route of `import`, which need not be the current one.
  void on_route_lost(const Import& import, const caf::error& for_requests);
  void on_exit_reported(const Import& import, const caf::error& reason);
  void on_released(const Import& import);

  /// The node could not be dialled, or was given up. Unless the proxy has a direct route, its
  /// messages fail, and its monitors and links fire.
  void on_node_unreachable(const caf::error& reason);
  void on_shutdown();

  /// Whether it has a route, or messages or observers that need one.
  [[nodiscard]] bool is_in_use();

  /// Fires its monitors and links, because messages to it may have been lost.
  void report_loss() { interrupt(caf::exit_reason::remote_link_unreachable); }

  /// Why requests fail while it has no route.
  [[nodiscard]] caf::error failure() const;
  [[nodiscard]] std::uint64_t held_cost() const;

  /// Tells its node to make or remove that half of a link with `other`.
  void tell_link(PacketKind kind, caf::abstract_actor* other);

  const std::shared_ptr<Node> owner;
  AnswerRoutes answer_routes;

 private:
  void on_message(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) override;
  bool try_take(const caf::mailbox_element& element) override;
  bool add_backlink(caf::abstract_actor* other) override;
  bool remove_backlink(caf::abstract_actor* other) override;
  [[nodiscard]] bool can_be_reached() const noexcept override { return reachable_; }

  void send(caf::strong_actor_ptr sender, caf::message_id id, caf::message message);
  void send_by(const std::shared_ptr<Import>& way, const caf::strong_actor_ptr& sender,
               caf::message_id id, caf::message message);
  void hold(caf::strong_actor_ptr sender, caf::message_id id, caf::message message);

  // These are called with `mutex_` held.
  std::shared_ptr<Import> way_for(caf::message_id id, const caf::strong_actor_ptr& sender,
                                  AfterUnlock& after);
  void take_route(const std::shared_ptr<Route>& route, AfterUnlock& after);
  void move_to(const std::shared_ptr<Route>& direct, AfterUnlock& after);
  void give_up(AfterUnlock& after);
  void drop_route(AfterUnlock& after);

  /// CAF's locks on actors may be held while this is taken, so never take those under it.
  mutable std::mutex mutex_;
  std::shared_ptr<Import> current_;
  bool current_was_used_ = false;
  LastRoutes last_routes_;
  HeldMessages held_;
  caf::error failure_ = caf::exit_reason::remote_link_unreachable;
  /// What a relay has reported, for when the actor's own node no longer knows the reason.
  std::optional<caf::error> relayed_exit_;
  bool exited_ = false;
  std::atomic<bool> reachable_{true};
};

/// Null for any other kind of actor.
inline Proxy* as_proxy(const caf::strong_actor_ptr& actor) {
  return actor ? dynamic_cast<Proxy*>(actor->get()) : nullptr;
}

}  // namespace ferry::detail
