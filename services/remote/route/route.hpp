#pragma once

#include "actors/endpoint/state.hpp"
#include "services/remote/flow/answer_backlog.hpp"
#include "services/remote/flow/burst.hpp"
#include "services/remote/flow/deliveries.hpp"
#include "services/remote/flow/incoming_lanes.hpp"
#include "services/remote/flow/outbox.hpp"
#include "services/remote/flow/outgoing_lanes.hpp"
#include "services/remote/node.hpp"
#include "services/remote/route/exports.hpp"
#include "services/remote/route/imports.hpp"
#include "services/remote/route/name_client.hpp"
#include "services/remote/route/open_requests.hpp"
#include "services/remote/routing/locator.hpp"
#include "services/remote/routing/lost_connections.hpp"
#include "services/remote/routing/reorder_buffer.hpp"

namespace ferry::detail {

/// The actor traffic of one endpoint, carried as active messages. It keeps the endpoint open while
/// either side has an actor handle that depends on it. Calls are for the endpoint's thread unless
/// they say otherwise.
class Route final : public UpperProtocol, public std::enable_shared_from_this<Route> {
 public:
  /// The endpoint's route. The first call creates it and sends the hello. Call it from the ready
  /// queue.
  static Result<std::shared_ptr<Route>> of(EndpointState& endpoint);

  Route(EndpointState& endpoint, std::shared_ptr<Node> its_node);

  // Any thread.

  /// Runs `call` from the ready queue, behind whatever was posted before. So `call` may drop actors
  /// and messages, which can run the application's code.
  template <class F>
  void post(F call) {
    ++posted_;
    post_counted(std::move(call));
  }

  /// The same under a lock. From now on, no direct call overtakes `call`.
  template <class F>
  void post(F call, AfterUnlock& after) {
    ++posted_;
    after.add([self = shared_from_this(), call = std::move(call)]() mutable {
      self->post_counted(std::move(call));
    });
  }

  /// Whether a call made now would overtake nothing that was posted.
  [[nodiscard]] bool can_call() const noexcept { return loop->is_current() && posted_ == begun_; }

  /// For a posted call. Runs `rest` at `when`, or as soon as another call is posted, which stays
  /// behind it. The loop does not sleep meanwhile, so this is for a few microseconds.
  template <class F>
  void continue_at(TimePoint when, F rest) {
    --begun_;
    continue_if_due(shared_from_this(), when, std::move(rest));
  }

  /// How many calls have ever been posted.
  [[nodiscard]] std::uint64_t posted() const noexcept { return posted_; }

  template <class F>
  void in_order(F call) {
    can_call() ? call() : post(std::move(call));
  }

  /// The keys under which packets name an actor of any node: the first as a sender, the second as a
  /// target.
  [[nodiscard]] ActorKey key_of(const caf::strong_actor_ptr& actor) const {
    return node->key_of(actor);
  }
  [[nodiscard]] ActorKey key_at_peer(const caf::node_id& its_node, caf::actor_id id) const {
    return {id, its_node == peer_node ? caf::node_id() : its_node};
  }

  [[nodiscard]] bool is_local(const caf::strong_actor_ptr& actor) const {
    return is_same_node(actor->node(), node->id);
  }

  /// The most bytes that the peer accepts in one message.
  [[nodiscard]] std::uint64_t peer_limit() const noexcept { return peer_limit_; }

  /// Takes the writer's attachments, unless the packet with them is larger than the peer accepts.
  Result<std::vector<Attachment>> take_within_limit(PacketWriter& writer) const;

  [[nodiscard]] Error past_limit(const Error& size) const;

  /// Whether the connection takes new messages.
  [[nodiscard]] bool is_usable() const noexcept;
  [[nodiscard]] std::optional<Endpoint> usable_endpoint() const;
  /// Like `has_ended`, for any thread.
  [[nodiscard]] bool is_lost() const noexcept { return lost_; }
  [[nodiscard]] bool has_lanes() const noexcept { return has_lanes_; }

  /// The peer in a sentence. On the route's thread, that includes the endpoint's name.
  [[nodiscard]] std::string peer_text() const;

  /// Ends the connection, unless it is ending already.
  void abort(const Error& reason);
  /// Calls `then` on the route's thread, once it has ended and its monitors have fired.
  void after_end(Function<void()> then);

  /// The error for a request that can no longer be answered.
  [[nodiscard]] caf::error ending_for_requests() const;

  // For the route's thread.

  [[nodiscard]] bool has_ended() const noexcept { return endpoint_ == nullptr; }
  [[nodiscard]] bool is_open() const noexcept {
    return !has_ended() && !endpoint_->session().refusal();
  }

  /// Done when the peer's hello has come.
  Future<void> greeted();

  /// Treats a relayed actor as unreachable, although the relay has not said so.
  void give_up_relay(const Import& import, const caf::error& reason);

  // These three are for a route that has not ended.
  [[nodiscard]] WorkerState& worker() const noexcept { return endpoint_->worker(); }
  [[nodiscard]] std::shared_ptr<EndpointState> share_endpoint() const {
    return endpoint_->shared_from_this();
  }
  [[nodiscard]] Charge charge(LaneKey lane, std::uint64_t bytes) const {
    return endpoint_->session().charge(LaneId::of_actor(lane), bytes);
  }

  // These do nothing once the connection is closing.

  /// Sends a packet of the route's own. It fails if the packet cannot be serialized, and otherwise
  /// calls `pick_lane` exactly once.
  Result<void> try_tell(const Packet& packet, const std::function<LaneKey()>& pick_lane);
  void tell(const Packet& packet, LaneKey lane = control_lane);
  void tell_down(const ActorKey& actor, const caf::error& reason);

  /// Keeps `transmission`, if there is one, for as long as any part waits in the endpoint's queue.
  void send(LaneKey lane, std::vector<Attachment>& attachments, Bytes packet,
            const std::shared_ptr<Transmission>& transmission = {});

  /// For an open route. Sends a copy of `packet` at once if it can, and otherwise returns false.
  bool try_send(LaneKey lane, std::span<const std::byte> packet) {
    return endpoint_->session().try_send(Spaces::into(Space::active, packet_id_in(lane)), packet);
  }

  /// Keeps the endpoint open, and starts the periodic sweep that releases it. Call it whenever a
  /// part of the route gains an entry.
  void keep_open();

  /// Call it after delivering a message. If its receiver were pinned, it would be in the ready
  /// queue now. So it runs on another thread, which may need this core.
  void give_way_to_receiver() const noexcept {
    if (!loop->has_more_to_run()) loop->give_way();
  }

  void on_active_message(ActiveMessage& message);
  /// Reads one part of a message, and ends the connection if that breaks the protocol.
  void read(Tag id, std::span<const std::byte> header, Buffer data);
  /// False if the packet breaks the protocol.
  bool on_incoming(Incoming& incoming);

  const Ref<Loop> loop;
  const std::shared_ptr<Node> node;
  const std::string peer_name;
  const std::uint64_t most_backlog;
  const std::uint64_t most_received;
  const ContextId peer_context;
  const bool has_own_thread;
  const std::uint64_t serial;  ///< This node's number for the connection.

  /// Set by the peer's hello, before any other thread knows of the route.
  caf::node_id peer_node;
  std::uint64_t peer_serial = 0;

  AnswerBacklog answers;
  Outbox outbox{*this};
  OpenRequests requests{*this};
  OutgoingLanes outgoing_lanes{*this};
  IncomingLanes incoming_lanes{*this};
  Burst burst;
  Deliveries deliveries{*this};
  Imports imports{*this};
  Exports exports{*this};
  NameClient name_client{*this};
  ReorderBuffer reorder_buffer{*this};
  LostConnections lost_connections{*this};
  Locator locator{*this};

 private:
  template <class F>
  void post_counted(F call) {
    auto run = [self = shared_from_this(), call = std::move(call)]() mutable {
      ++self->begun_;
      call();
    };
    if (loop->can_call() && !loop->closed()) return loop->defer(std::move(run));
    loop->post([&on = *loop, run = std::move(run)]() mutable { on.defer(std::move(run)); });
  }

  template <class F>
  static void continue_if_due(std::shared_ptr<Route> self, TimePoint when, F rest) {
    if (self->posted_ != self->begun_ + 1 || Clock::now() >= when) {
      ++self->begun_;
      return rest();
    }
    Loop& on = *self->loop;
    on.defer([self = std::move(self), when, rest = std::move(rest)]() mutable {
      continue_if_due(std::move(self), when, std::move(rest));
    });
  }

  void on_flush() noexcept override { outbox.flush(); }
  void on_closing() noexcept override { outbox.close(); }
  [[nodiscard]] std::uint64_t unsent() const noexcept override { return outbox.unsent(); }
  void on_drained() noexcept override;
  void add_to_snapshot(Snapshot& snapshot) const override;
  void add_waits(std::vector<WaitInfo>& waits) const override { requests.add_waits(waits); }

  bool on_packet(Packet& packet, const Result<void>& read, const Incoming& incoming);
  bool on_hello(const Packet& packet);
  void on_message(Packet& packet, const Result<void>& read, const Incoming& incoming);
  void on_answer(Packet& packet, caf::strong_actor_ptr sender, const Incoming& incoming);
  void on_drain(const Packet& packet);
  void on_abandon(const Packet& packet);
  void on_link(const Packet& packet);
  void on_down(const Packet& packet, const Result<void>& read);
  void send_bytes(Tag id, std::span<const std::byte> header, Bytes data,
                  const std::shared_ptr<Transmission>& transmission);
  void sweep();
  void end(const Error& ending);
  void leave_routing_table(const Error& ending);

  const std::weak_ptr<EndpointState> any_thread_endpoint_;
  std::atomic<bool> lost_{false};
  EndpointState* endpoint_;
  std::optional<Endpoint> handle_;
  Alarm next_sweep_;
  std::atomic<std::uint64_t> posted_{0};
  std::uint64_t begun_ = 0;  ///< How many of the posted calls.
  std::uint64_t peer_limit_;
  bool has_lanes_;
  List<Pending<void>> hello_waiters_;
  std::vector<Function<void()>> end_waiters_;

  mutable std::mutex ending_mutex_;
  std::optional<Error> ending_;
};

}  // namespace ferry::detail
