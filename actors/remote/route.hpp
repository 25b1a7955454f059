#pragma once

#include "actors/endpoint_state.hpp"
#include "actors/remote/exports.hpp"
#include "actors/remote/imports.hpp"
#include "actors/remote/inquiries.hpp"
#include "actors/remote/node.hpp"
#include "actors/remote/outbox.hpp"

namespace ferry::detail {

/// Actor traffic over one endpoint. Calls are for the endpoint's thread unless they say otherwise.
/// It holds the endpoint open while either side has a handle that depends on it.
class Route final : public EndpointState::Rider, public std::enable_shared_from_this<Route> {
 public:
  /// Makes it, and greets the peer, on first use. From the ready queue.
  static Result<std::shared_ptr<Route>> of(EndpointState& endpoint);

  Route(EndpointState& endpoint, std::shared_ptr<Node> its_node);

  // Any thread.

  /// Runs `call` from the ready queue, behind whatever was posted before. It may let go of actors
  /// and messages, and so run the application's code.
  template <class F>
  void post(F call) {
    ++posted_;
    auto run = [self = shared_from_this(), call = std::move(call)]() mutable {
      --self->posted_;
      call();
    };
    if (loop->can_call() && !loop->closed()) return loop->defer(std::move(run));
    loop->post([&on = *loop, run = std::move(run)]() mutable { on.defer(std::move(run)); });
  }

  /// Whether a call made now would overtake nothing that was posted.
  [[nodiscard]] bool can_call() const noexcept { return loop->is_current() && posted_ == 0; }

  template <class F>
  void in_order(F call) {
    can_call() ? call() : post(std::move(call));
  }

  /// An actor of any node as this side names it to the peer, as a sender and as a target.
  [[nodiscard]] ActorKey key_of(const caf::strong_actor_ptr& actor) const;
  [[nodiscard]] ActorKey key_at_peer(const caf::node_id& its_node, caf::actor_id id) const {
    return {id, its_node == peer_node ? caf::node_id() : its_node};
  }

  /// Refuses a packet that, with its attachments, is larger than the peer takes.
  Result<std::vector<Attachment>> take_within_limit(PacketWriter& writer) const;

  /// What a request that can no longer be answered fails with.
  [[nodiscard]] caf::error ending_for_requests() const;

  // For the route's thread.

  [[nodiscard]] bool has_ended() const noexcept { return endpoint_ == nullptr; }
  [[nodiscard]] bool is_open() const noexcept {
    return !has_ended() && !endpoint_->session.refusal();
  }

  /// These do nothing once the connection is closing. The first two fail if it cannot be written.
  Result<void> try_tell(const Packet& packet);
  bool tell(const Packet& packet) { return try_tell(packet).ok(); }
  void send(std::vector<Attachment>& attachments, Bytes packet);
  void send_copy(std::span<const std::byte> packet);

  /// Call it when a table has gained an entry.
  void keep_open();

  void on_active_message(ActiveMessage& message);

  const Ref<Loop> loop;
  const std::shared_ptr<Node> node;
  const std::string peer_name;
  const std::uint64_t most_backlog;

  /// Set by the peer's hello, before there is any proxy.
  caf::node_id peer_node;

  Outbox outbox{*this};
  Imports imports{*this};
  Exports exports{*this};
  Inquiries inquiries{*this};

 private:
  void on_closing() noexcept override {
    outbox.accept_written();
    imports.flush_all();
  }
  void on_drained() noexcept override;

  bool on_packet(Packet& packet, const Result<void>& read, std::uint64_t cost);
  bool on_hello(const Packet& packet);
  void on_message(Packet& packet, const Result<void>& read, std::uint64_t cost);
  void on_link(const Packet& packet);
  void on_down(const Packet& packet, const Result<void>& read);
  void send_bytes(Tag id, std::span<const std::byte> header, Bytes data);
  void sweep();
  void end(const Error& ending);

  EndpointState* endpoint_;
  std::optional<Endpoint> handle_;
  Alarm next_sweep_;
  std::atomic<std::size_t> posted_{0};
  std::uint64_t peer_limit_;

  std::vector<Arrived> attachments_;
  std::uint64_t attached_bytes_ = 0;

  mutable std::mutex ending_mutex_;
  std::optional<Error> ending_;
};

}  // namespace ferry::detail
