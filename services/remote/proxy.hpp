#pragma once

#include <atomic>
#include <list>
#include <set>

#include "core/runtime/pending.hpp"
#include "services/remote/codec.hpp"
#include "services/remote/request_set.hpp"
#include "services/remote/route/transmission.hpp"

// Proxies: the local stand-ins for the actors of other nodes.

namespace ferry::detail {

class Route;

/// A serialized message on its way to the endpoint.
struct OutgoingMessage {
  Bytes packet;
  std::vector<Attachment> attachments;
  caf::strong_actor_ptr sender;
  caf::message_id id;
  std::uint64_t cost = 0;
  std::shared_ptr<Transmission> transmission;  ///< For a request or an answer.

  /// An answer, an exit or a down message. It ignores the window, and waits only behind messages of
  /// its own sender.
  bool urgent = false;
  /// An exit with no sender, other than a kill, waits behind everyone's messages.
  bool waits_for_all = false;
};

/// Stands for a remote actor. A message to it is serialized on the sender's thread, and leaves by
/// `route`.
class Proxy final : public InlineActor {
 public:
  Proxy(caf::actor_config& config, std::shared_ptr<Route> its_route, ActorKey its_key)
      : InlineActor(config),
        route(std::move(its_route)),
        key(std::move(its_key)),
        is_at_peer(!key.node) {}

  /// Records that a request of this actor came by `other`, so that its answer goes back the same
  /// way.
  void answer_by(caf::message_id response, const std::shared_ptr<Route>& other);

  /// Records that `onward` has relayed requests of this actor, so that `abandon` can tell it.
  void note_relayed_by(const std::shared_ptr<Route>& onward);

  /// Forgets requests that this actor no longer waits for.
  void abandon(RequestSet::Block numbers);

  /// Tells the peer to make or remove its half of a link with `other`.
  void tell_link(PacketKind kind, caf::abstract_actor* other);

  const std::shared_ptr<Route> route;
  const ActorKey key;     ///< As the route's peer knows it.
  const bool is_at_peer;  ///< False if the peer relays its messages.

  /// The cost of the messages that are serialized but not sent, plus those sent past the window.
  std::atomic<std::uint64_t> backlog{0};

 private:
  void on_message(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) override;
  bool try_take(const caf::mailbox_element& element) override;
  bool add_backlink(caf::abstract_actor* other) override;
  bool remove_backlink(caf::abstract_actor* other) override;
  std::shared_ptr<Route> take_answer_route(caf::message_id response);

  std::atomic<bool> has_answer_routes_{false};
  std::mutex routes_mutex_;
  std::map<std::weak_ptr<Route>, RequestSet, std::owner_less<>> answer_routes_;
  std::set<std::weak_ptr<Route>, std::owner_less<>> relayed_by_;

 public:
  // For the route's thread. These come last, so that they share no cache line with what a sending
  // thread uses.
  bool adopted = false;
  int idle_sweeps = 0;
  std::uint64_t unconsumed = 0;
  std::uint64_t beyond_window = 0;  ///< The part of `backlog` that was sent past the window.
  bool consumed_since_sweep = false;
  std::list<OutgoingMessage> waiting;
  List<Pending<void>> room_waiters;
};

/// Null for any other kind of actor.
inline Proxy* as_proxy(const caf::strong_actor_ptr& actor) {
  return actor ? dynamic_cast<Proxy*>(actor->get()) : nullptr;
}

/// Sends `reason` to the sender of a failed message, as CAF does for an unexpected one. False if
/// there is nobody to tell.
bool bounce(const caf::strong_actor_ptr& sender, caf::message_id id, const caf::error& reason);

}  // namespace ferry::detail
