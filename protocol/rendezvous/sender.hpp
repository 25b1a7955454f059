#pragma once

#include <optional>

#include "protocol/flow/confirmations.hpp"
#include "protocol/flow/flushes.hpp"
#include "protocol/mailbox/snapshot.hpp"
#include "protocol/rendezvous/payload_sender.hpp"
#include "protocol/rma/initiator.hpp"

namespace ferry::detail {

/// The sending half of a session. A small message goes at once if there is credit. Any other is
/// announced, and its payload waits in the `PayloadSender` until the receiver asks for it. What
/// cannot go yet waits in its lane.
class Sender final : PayloadSender::Owner, Immovable {
 public:
  Sender(Wire& wire, Movers& movers, SessionHost& host, Initiator& accesses,
         const Agreement& agreement) noexcept
      : wire_(wire),
        movers_(movers),
        host_(host),
        accesses_(accesses),
        eager_limit_(wire.link().eager_limit()),
        has_lanes_(agreement.has_lanes()),
        lanes_(wire, agreement),
        payloads_(*this, wire, movers, lanes_, has_lanes_),
        flushes_(wire) {}

  /// Sends a message whole and now, or does nothing. Only while the session is open.
  [[gnu::always_inline]] bool try_send(Tag tag, Part payload) noexcept {
    if (!is_unhindered(payload.size())) [[unlikely]] {
      return try_send_in_lane(tag, payload);
    }
    if (!wire_.try_send_message(eager_head(tag, payload.size()), payload)) return false;
    count_unhindered(payload.size(), payload.size());
    Spaces::of(tag) == Space::reply ? confirmations_.on_reply() : confirmations_.on_send(tag);
    return true;
  }

  /// The same for a call, but false may also mean that only the general `try_send` can tell.
  [[gnu::always_inline]] bool try_send_call(Tag tag, Routing routing, std::uint64_t call,
                                            Part header, Part payload) noexcept {
    const std::size_t size = sizeof(LabelFields) + header.size() + payload.size();
    const LabelFields label{
        static_cast<std::uint8_t>(Spaces::scope_of(tag)), Layout::plain, 0, routing,
        static_cast<std::uint32_t>(header.size()),        call};
    const FrameHead head = make_head(FrameKind::eager_labelled, tag.value(), size, tag.channel());
    if (!is_unhindered(size) || !wire_.try_send_message(head, label, header, payload)) return false;
    count_unhindered(size, payload.size());
    confirmations_.on_call();
    return true;
  }

  bool try_send(const Contents& contents) noexcept {
    if (!contents.labelled() && contents.pieces.empty())
      return try_send(contents.tag, contents.payload);
    return try_send_in_lane(contents);
  }

  void submit(Outgoing& outgoing) noexcept;

  /// Ends `outgoing` with `reason`, unless its payload has begun to move. It does not wait for the
  /// peer, so it also wins against a receiver that is busy or frozen.
  void cancel(Outgoing& outgoing, const Error& reason) noexcept;

  /// The same for a payload that has begun to move and stopped. It does nothing while hardware
  /// has the payload or its target, or a version 1 peer is pulling it.
  void give_up(Outgoing& message, const Error& reason) noexcept;

  [[nodiscard]] bool peer_says(std::uint32_t flag) const noexcept { return lanes_.peer_says(flag); }
  [[nodiscard]] bool peer_is_full() const noexcept {
    return lanes_.peer_says(Credit::full | Credit::backed_up);
  }

  /// What `outgoing` waits for, as the end of a sentence.
  [[nodiscard]] std::string_view state_of(const Outgoing& outgoing) const noexcept;

  /// Sends the close frame behind everything that was submitted.
  void close() noexcept;

  /// Whether small messages from the queues have had as much of the link as a chunk takes, since
  /// payloads last had any.
  [[nodiscard]] bool owes_turn_to_bulk() const noexcept { return payloads_.is_owed_a_turn(); }

  /// The session calls these three in each turn.
  void send_queue() noexcept;
  void send_payloads(TimePoint now) noexcept { payloads_.advance(now, next_number_); }
  void advance(TimePoint now) noexcept;
  [[nodiscard]] TimePoint deadline() const noexcept {
    return std::min(lanes_.deadline(), payloads_.deadline());
  }

  void end(const Error& ending) noexcept;

  /// Whether the close frame is out and the peer has answered every message and flush.
  [[nodiscard]] bool finished() const noexcept {
    return close_sent_ && ack_.settled == next_number_ && !flushes_.any_await_ack();
  }

  [[nodiscard]] const Confirmations& confirmations() const noexcept { return confirmations_; }
  void on_own_message() noexcept { confirmations_.on_own_message(); }

  /// Adds the time since the last call to the stall on credit, if there was one then.
  void time_stall(TimePoint now) noexcept;
  void add_to_snapshot(Snapshot& snapshot) const;

  // Frames from the receiver. False means that the frame breaks the protocol.
  [[nodiscard]] bool on_fetch(std::uint64_t number, Part body) noexcept;
  [[nodiscard]] bool on_copied(std::uint64_t number, Part body) noexcept;
  [[nodiscard]] bool on_help(std::uint64_t number) noexcept;
  [[nodiscard]] bool on_taken(std::uint64_t number) noexcept;
  [[nodiscard]] bool on_pong() noexcept { return payloads_.on_pong(); }
  [[nodiscard]] bool on_decline(std::uint64_t number, Refusal refusal,
                                const Error& reason) noexcept;
  [[nodiscard]] bool on_ack(std::uint64_t flush_count, const Ack& ack) noexcept;
  void on_credit(const Credit& credit, std::uint64_t push_limit) noexcept;
  void on_lane_credit(LaneId lane, const LaneCredit& credit) noexcept;

 private:
  /// Why the first message of a lane has not started, if it has not.
  enum class Obstacle : std::uint8_t { none, link_full, no_credit, behind };

  static FrameHead eager_head(Tag tag, std::size_t size) noexcept {
    const auto kind =
        static_cast<FrameKind>(static_cast<unsigned>(FrameKind::eager) + Spaces::scope_of(tag));
    return make_head(kind, tag.value(), size, tag.channel());
  }

  /// The size of the eager frame that would carry the message. Too large, if none could.
  static std::size_t eager_size(const Contents& contents) noexcept {
    if (!contents.pieces.empty() && contents.size > 0) return largest_inline_body + 1;
    if (!contents.labelled()) return contents.size;
    if (contents.more.size() + 3 > most_parts) return largest_inline_body + 1;
    return sizeof(LabelFields) + contents.header.size() + contents.size;
  }

  /// Whether an eager frame of this size has nothing to wait for but room on the link.
  [[nodiscard]] bool is_unhindered(std::size_t size) const noexcept {
    return queued_ == 0 && size <= eager_limit_ && lanes_.has_bytes(cost_of(size));
  }
  void count_unhindered(std::size_t frame_size, std::size_t payload_size) noexcept {
    lanes_.spend_bytes(cost_of(frame_size));
    bytes_sent_ += payload_size;
    ++next_number_;
  }

  [[gnu::noinline]] bool try_send_in_lane(Tag tag, Part payload) noexcept {
    return try_send_in_lane({tag, payload});
  }
  bool try_send_in_lane(const Contents& contents) noexcept;
  [[nodiscard]] bool is_behind(LaneId lane, std::uint64_t serial, bool has_call) const noexcept;
  bool take_turn(SendLane& lane) noexcept;
  Obstacle start(SendLane& lane, Outgoing& message) noexcept;
  bool write_eager(const Contents& contents, SendLane* lane, Payer payer) noexcept;
  [[nodiscard]] bool may_push(const Outgoing& message) const noexcept;
  bool announce(Outgoing& message, Payer payer, bool pushed) noexcept;
  bool send_flushes() noexcept;
  void leave_queue(Outgoing& outgoing) noexcept;
  void withdraw(Outgoing& message, const Error& reason) noexcept override;
  void finish(Outgoing& outgoing, const Result<void>& outcome) noexcept override;

  Wire& wire_;
  Movers& movers_;
  SessionHost& host_;
  Initiator& accesses_;
  std::size_t eager_limit_;
  std::uint64_t queued_ = 0;  ///< Messages in lanes' queues, and fences.
  std::uint64_t next_number_ = 0;
  std::uint64_t bytes_sent_ = 0;
  Confirmations confirmations_;
  bool has_lanes_;
  SendLanes lanes_;
  PayloadSender payloads_;
  Flushes flushes_;

  std::uint64_t last_serial_ = 0;
  std::uint64_t last_announced_serial_ = 0;
  List<Outgoing, Sender> unfinished_;  ///< The messages, as they were submitted.
  List<Outgoing> fences_;

  Nanoseconds stalled_{0};
  std::optional<TimePoint> stalled_since_;
  Ack ack_{};
  bool closing_ = false;
  bool close_sent_ = false;
};

}  // namespace ferry::detail
