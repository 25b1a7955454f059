#pragma once

#include <unordered_map>

#include "protocol/flow/pacer.hpp"
#include "protocol/flow/send_lanes.hpp"

namespace ferry::detail {

/// Keeps the payloads of announced messages until the receiver has pulled or fetched them, and
/// sends those that are fetched. Payloads that go as plain chunks take turns by lane.
class PayloadSender : Immovable {
 public:
  /// The sender.
  class Owner {
   public:
    /// Ends the send, which includes a call of `forget`.
    virtual void finish(Outgoing& message, const Result<void>& outcome) noexcept = 0;
    /// The same for a message that the receiver must be told will not come.
    virtual void withdraw(Outgoing& message, const Error& reason) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  PayloadSender(Owner& owner, Wire& wire, Movers& movers, SendLanes& lanes,
                bool peer_answers_pings) noexcept
      : owner_(owner),
        wire_(wire),
        movers_(movers),
        lanes_(lanes),
        pacer_(wire, peer_answers_pings) {}

  /// Lets the receiver pull the payload, if a mover can. Returns what the announcement must say.
  OfferDescriptor offer(Outgoing& message) noexcept;
  /// Undoes that, for an announcement that the link did not take.
  static void take_offer_back(Outgoing& message) noexcept;

  [[nodiscard]] bool wants_fetch(std::uint64_t size) const { return movers_.wants_fetch(size); }

  // Once a message is announced, it gets one of these two.
  void await_receiver(Outgoing& message) noexcept;
  void stream_unasked(Outgoing& message) noexcept;

  /// Withdraws an announced message, unless its payload has begun to move.
  void cancel(Outgoing& message, const Error& reason) noexcept;

  /// Ends a message whose payload has stopped part-way, if no mover prevents that. A pull can only
  /// be interrupted with `peer_commits`, because a version 1 peer would not notice.
  void give_up(Outgoing& message, const Error& reason, bool peer_commits) noexcept;

  /// Lets go of the payload. False if the receiver has become its owner, and so has the message.
  [[nodiscard]] bool forget(Outgoing& message) noexcept;

  /// `messages_sent` counts those that went whole and those that were announced.
  void advance(TimePoint now, std::uint64_t messages_sent) noexcept;
  [[nodiscard]] TimePoint deadline() const noexcept { return pacer_.deadline(); }

  /// Ends the sends that the peer has acknowledged and a mover has not reported yet.
  void finish_settled(std::uint64_t settled) noexcept;

  /// The message of that number if the receiver has yet to answer it, or is pulling it.
  [[nodiscard]] Outgoing* find_unanswered(std::uint64_t number) const noexcept;
  [[nodiscard]] const Outgoing* oldest_waiting() const noexcept { return waiting_.front(); }

  // Small messages and chunks share the link.
  void on_small_message(std::uint64_t cost) noexcept { spent_since_chunk_ += cost; }
  /// Whether small messages have had as much of the link as a chunk takes, since the last chunk.
  [[nodiscard]] bool is_owed_a_turn() const noexcept { return spent_since_chunk_ >= slice / 4; }

  // The receiver's answers. False means that the frame breaks the protocol.
  [[nodiscard]] bool on_fetch(Outgoing& message, std::uint64_t length,
                              TargetDescriptor target) noexcept;
  [[nodiscard]] bool on_help(Outgoing& message) noexcept;
  [[nodiscard]] bool on_taken(Outgoing& message) noexcept;
  [[nodiscard]] bool on_copied(std::uint64_t number, bool success) noexcept;
  [[nodiscard]] bool on_pong() noexcept { return pacer_.on_pong(); }

 private:
  void count_announcement(const Outgoing& message) noexcept;
  void stream(Outgoing& message, Outgoing::Stage stage) noexcept;
  void leave_lane(Outgoing& message) noexcept;
  void advance_rendezvous() noexcept;
  void advance_streams() noexcept;

  Owner& owner_;
  Wire& wire_;
  Movers& movers_;
  SendLanes& lanes_;
  Pacer pacer_;
  std::unordered_map<std::uint64_t, Outgoing*> unanswered_;  ///< By number.
  List<Outgoing> waiting_;                                   ///< With nothing to send for now.
  List<Outgoing> rendezvous_;                                ///< With a `RendezvousSend`.
  std::uint64_t spent_since_chunk_ = 0;
  std::uint64_t messages_sent_ = 0;  ///< As of the last turn.
  std::uint64_t announced_ = 0;      ///< Since then.
};

}  // namespace ferry::detail
