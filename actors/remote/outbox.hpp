#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "actors/remote/proxy.hpp"

namespace ferry::detail {

/// A route's messages on their way out, and the requests among them that have no answer yet. A
/// message waits here while its receiver has a window's worth that it has not got through.
class Outbox {
 public:
  explicit Outbox(Route& route) noexcept : route_(route) {}

  /// Any thread. A failure goes to the sender.
  void send(Proxy& to, caf::strong_actor_ptr sender, caf::message_id id, caf::message message);

  // The rest is for the route's thread.

  void on_consumed(Proxy& proxy, std::uint64_t cost);
  void wait_for_room(Proxy& proxy, Pending<void>& done);

  /// Takes over what senders have written, up to that serial number.
  void accept_written(std::uint64_t last = ~std::uint64_t{0});
  [[nodiscard]] bool has_backlog(const caf::strong_actor_ptr& sender) const {
    return backlogs_.contains(sender.get());
  }
  /// Sends all that waits, room or not: the connection is about to close.
  void flush(Proxy& proxy);

  /// Drops what waits for an actor that has gone, and fails its requests.
  void discard(Proxy& proxy, const caf::error& reason);

  /// Tells the peer that an actor has exited, behind that actor's messages.
  void send_down(const caf::strong_actor_ptr& actor, const caf::error& reason);

  /// The actor that waits for this answer, once. Null if there is none.
  caf::strong_actor_ptr take_requester(const ActorKey& requester, caf::message_id response);

  [[nodiscard]] bool has_requests() const noexcept { return !requests_.empty(); }
  void forget_exited_requesters();
  void fail_requests(const caf::error& reason);

 private:
  struct RequestKey {
    ActorKey requester;
    std::uint64_t number;

    friend bool operator==(const RequestKey&, const RequestKey&) = default;
    struct Hash {
      std::size_t operator()(const RequestKey& key) const noexcept {
        return key.requester.id * 0x9e3779b97f4a7c15 + key.number;
      }
    };
  };

  struct Request {
    caf::strong_actor_ptr requester;
    caf::message_id id;
  };

  /// What an actor has waiting, and how it exited if it has.
  struct Backlog {
    std::size_t letters = 0;
    std::optional<caf::error> exit;
  };

  struct Written {
    std::uint64_t serial;
    caf::strong_actor_ptr to;
    Letter letter;
  };

  Result<void> write(Proxy& to, const Packet& packet, Letter& letter);
  [[nodiscard]] bool must_wait(const Proxy& to, const Letter& letter) const;
  void accept(Proxy& to, Letter letter);
  void prepare(Proxy& to, const Letter& letter);
  void transmit(Proxy& to, Letter& letter);
  void send_waiting(Proxy& proxy, bool regardless);
  void on_left(Proxy& proxy, const Letter& letter);
  void leave_queue(const Letter& letter);

  Route& route_;
  /// Not in the jobs that were posted for them, which a close can overtake.
  std::mutex written_mutex_;
  std::deque<Written> written_;
  std::uint64_t last_written_ = 0;
  std::unordered_map<RequestKey, Request, RequestKey::Hash> requests_;
  std::unordered_map<caf::actor_control_block*, Backlog> backlogs_;
};

}  // namespace ferry::detail
