#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "services/remote/proxy.hpp"

namespace ferry::detail {

class Snapshot;

/// The sending side of flow control for remote actors. It serializes a route's outgoing messages,
/// and queues them while their receiver has `actor_window` bytes that it has not handled yet.
class Outbox {
 public:
  explicit Outbox(Route& route) noexcept : route_(route) {}

  /// Any thread. If the message cannot be sent, its sender gets the error.
  void send(Import& to, caf::strong_actor_ptr sender, caf::message_id id, caf::message message);

  /// Any thread. A cheaper `send` for a plain message that fits a `ShortPacket`. If false, nothing
  /// has changed.
  bool try_send_short(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                      const Content& content);

  /// Any thread, also under a lock. Queues a message that has been serialized for this route.
  void append(Import& to, OutgoingMessage outgoing, AfterUnlock& after);

  // The rest is for the route's thread.

  void on_consumed(Import& to, std::uint64_t cost);
  void wait_for_room(Import& to, Pending<void>& done);

  /// Sends or queues the messages that senders have serialized, up to serial number `last`.
  void accept_written(std::uint64_t last = ~std::uint64_t{0});
  [[nodiscard]] bool has_backlog(const caf::strong_actor_ptr& sender) const {
    return backlogs_.contains(sender.get());
  }

  /// Sends every serialized message, ignoring the windows.
  void flush();
  void send_all_waiting(Import& to);
  /// Flushes for the last time, when the endpoint begins to close.
  void close();
  /// How many messages have not been sent, or never were because the connection ended.
  [[nodiscard]] std::uint64_t unsent() const noexcept { return unsent_; }

  /// For each receiver that has made no room since the last sweep, sends the answers and exits that
  /// wait for it, and all messages ahead of them.
  void sweep();

  /// Drops what waits for an actor that has gone, and fails its requests.
  void discard(Import& to, const caf::error& reason);

  /// Calls `send` once no message of `sender` waits for a window.
  void after_backlog_of(const caf::strong_actor_ptr& sender, Function<void()> send);

  void add_to_snapshot(Snapshot& snapshot) const;

 private:
  /// How many messages of one local sender are queued, and what to send after the last of them.
  struct Backlog {
    std::size_t messages = 0;
    std::vector<Function<void()>> followers;
  };

  struct Receiver {
    caf::strong_actor_ptr proxy;
    std::shared_ptr<Import> import;
  };

  struct Written {
    std::uint64_t serial;
    caf::strong_actor_ptr proxy;
    std::shared_ptr<Import> to;
    OutgoingMessage outgoing;
    /// The route's count of posted calls, with the one that accepts this. 0 if nothing may follow.
    std::uint64_t posted = 0;
    /// The packets of further plain messages between the same two actors, each after its size.
    std::vector<std::byte> followers = {};
  };

  Result<void> write(Import& to, const Packet& packet, OutgoingMessage& outgoing);
  [[nodiscard]] bool is_direct(const Import& to, const caf::strong_actor_ptr& sender) const;
  bool try_send_plain(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                      std::span<const std::byte> packet);
  bool try_transmit(Import& to, const caf::strong_actor_ptr& sender,
                    std::span<const std::byte> packet);
  bool try_follow(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                  std::span<const std::byte> packet);
  void accept_when_due(std::uint64_t last);
  void accept_followers(Import& to, const caf::strong_actor_ptr& sender, caf::message_id id,
                        std::span<const std::byte> followers);
  [[nodiscard]] bool must_wait(const Import& to, const OutgoingMessage& outgoing) const;
  void accept(Import& to, OutgoingMessage outgoing);
  void prepare(Import& to, const OutgoingMessage& outgoing);
  void transmit(Import& to, OutgoingMessage& outgoing);
  std::uint64_t add_written(Import& to, OutgoingMessage outgoing, bool may_follow);
  LaneKey lane_for(const Import& to, const OutgoingMessage& outgoing);
  std::shared_ptr<Transmission> track(Import& to, const OutgoingMessage& outgoing);
  [[nodiscard]] std::vector<Receiver> with_waiting_messages() const;
  void send_first_waiting(Import& to);
  void send_waiting(Import& to);
  void reduce_backlog(Import& to, std::uint64_t cost);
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
