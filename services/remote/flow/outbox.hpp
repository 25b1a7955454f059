#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "services/remote/proxy.hpp"

namespace ferry::detail {

/// The sending side of flow control for remote actors. It serializes a route's outgoing messages,
/// and queues them while their receiver has `actor_window` bytes that it has not handled yet.
class Outbox {
 public:
  explicit Outbox(Route& route) noexcept : route_(route) {}

  /// Any thread. If the message cannot be sent, its sender gets the error.
  void send(Proxy& to, caf::strong_actor_ptr sender, caf::message_id id, caf::message message);

  /// Any thread. A cheaper `send` for a plain message that fits a `ShortPacket`. If false, nothing
  /// has changed.
  bool try_send_short(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                      const Content& content);

  // The rest is for the route's thread.

  void on_consumed(Proxy& proxy, std::uint64_t cost);
  void wait_for_room(Proxy& proxy, Pending<void>& done);

  /// Sends or queues the messages that senders have serialized, up to serial number `last`.
  void accept_written(std::uint64_t last = ~std::uint64_t{0});
  [[nodiscard]] bool has_backlog(const caf::strong_actor_ptr& sender) const {
    return backlogs_.contains(sender.get());
  }

  /// Sends every serialized message, ignoring the windows.
  void flush();
  /// Flushes for the last time, when the endpoint begins to close.
  void close();
  /// How many messages have not been sent, or never were because the connection ended.
  [[nodiscard]] std::uint64_t unsent() const noexcept { return unsent_; }

  /// For each receiver that has made no room since the last sweep, sends the answers and exits that
  /// wait for it, and all messages ahead of them.
  void sweep();

  /// Drops what waits for an actor that has gone, and fails its requests.
  void discard(Proxy& proxy, const caf::error& reason);

  /// Tells the peer that an actor has exited, behind that actor's messages.
  void send_down(const caf::strong_actor_ptr& actor, const caf::error& reason);

 private:
  /// How many messages of one local sender are queued. If it has exited, `exit` is the reason,
  /// which is sent after the last of them.
  struct Backlog {
    std::size_t messages = 0;
    std::optional<caf::error> exit;
  };

  struct Written {
    std::uint64_t serial;
    caf::strong_actor_ptr to;
    OutgoingMessage outgoing;
    /// The route's count of posted calls, with the one that accepts this. 0 if nothing may follow.
    std::uint64_t posted = 0;
    /// The packets of further plain messages between the same two actors, each after its size.
    std::vector<std::byte> followers = {};
  };

  Result<void> write(Proxy& to, const Packet& packet, OutgoingMessage& outgoing);
  [[nodiscard]] bool is_direct(const Proxy& to, const caf::strong_actor_ptr& sender) const;
  bool try_send_plain(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                      std::span<const std::byte> packet);
  bool try_transmit(Proxy& to, const caf::strong_actor_ptr& sender,
                    std::span<const std::byte> packet);
  bool try_follow(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                  std::span<const std::byte> packet);
  void accept_when_due(std::uint64_t last);
  void accept_followers(Proxy& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                        std::span<const std::byte> followers);
  [[nodiscard]] bool must_wait(const Proxy& to, const OutgoingMessage& outgoing) const;
  void accept(Proxy& to, OutgoingMessage outgoing);
  void prepare(Proxy& to, const OutgoingMessage& outgoing);
  void transmit(Proxy& to, OutgoingMessage& outgoing);
  [[nodiscard]] ActorKey key_for(const Proxy& to) const;
  LaneKey lane_for(const Proxy& to, const OutgoingMessage& outgoing);
  std::shared_ptr<Transmission> track(Proxy& to, const OutgoingMessage& outgoing);
  [[nodiscard]] std::vector<caf::strong_actor_ptr> with_waiting_messages() const;
  void send_first_waiting(Proxy& proxy);
  void send_waiting(Proxy& proxy);
  void reduce_backlog(Proxy& proxy, std::uint64_t cost);
  void leave_queue(const OutgoingMessage& outgoing);

  Route& route_;
  /// Serialized messages wait in `written_`, and not inside the jobs that are posted for them,
  /// because a close can overtake those jobs and must still send the messages.
  std::mutex written_mutex_;
  std::deque<Written> written_;
  std::uint64_t last_written_ = 0;
  std::atomic<std::uint64_t> unsent_{0};
  bool closed_ = false;
  std::optional<TimePoint> in_burst_until_;
  std::unordered_map<caf::actor_control_block*, Backlog> backlogs_;
};

}  // namespace ferry::detail
