#pragma once

#include <optional>
#include <string>

#include "protocol/rendezvous/receiver.hpp"
#include "protocol/rendezvous/sender.hpp"
#include "protocol/rma/responder.hpp"
#include "transports/frame_reader.hpp"

namespace ferry::detail {

/// The protocol of one connection, after the handshake: frames and time go in, frames and
/// completions come out. It does no I/O and reads no clock.
///
/// To close, a side sends a close frame behind its last message, and the other answers in kind.
/// The session ends when each side has acknowledged everything that the other sent.
class Session final : public FrameSink, Immovable {
 public:
  /// `peer` names the other side in errors, and `movers` are the link's. The host calls `advance`
  /// once to begin.
  Session(std::string peer, FrameWriter& link, MoverList movers, SessionHost& host,
          const Receiver::Setting& setting, const Keyring& keys) noexcept;

  /// Sends a message whole and now, or does nothing.
  [[gnu::always_inline]] bool try_send(Tag tag, std::span<const std::byte> payload) noexcept {
    return !refusal_ && sender_.try_send(tag, payload);
  }

  bool try_send(const Contents& contents) noexcept {
    return !refusal_ && sender_.try_send(contents);
  }

  [[gnu::always_inline]] bool try_send_call(Tag tag, Routing routing, std::uint64_t call,
                                            Part header, Part payload) noexcept {
    return !refusal_ && sender_.try_send_call(tag, routing, call, header, payload);
  }

  /// Takes the link's next frame if that is the whole reply to the oldest call.
  void try_receive_reply(FrameReader& link) noexcept {
    FrameHead head;
    Part body;
    if (!ending_ && link.peek(head, body) && scope_in(head) == reply_scope &&
        receiver_.try_reply(tag_of(head, reply_scope), body))
      link.pop(body);
  }

  /// Takes the link's next frame if that is the next message of the call's stream with this tag.
  bool try_receive_items(FrameReader& link, Tag tag, Buffer& items) noexcept {
    FrameHead head;
    Part body;
    if (ending_ || !link.peek(head, body) || scope_in(head) != Spaces::scope_of(tag) ||
        tag_of(head, scope_in(head)) != tag || !receiver_.try_take_items(tag, body, items))
      return false;
    link.pop(body);
    return true;
  }

  /// Sends one of the frames that steer a call, if the peer knows them and can still get them.
  void send_call_frame(FrameKind kind, std::uint64_t word, Part body = {}) {
    if (has_lanes_ && !ending_) wire_.send_control(kind, word, body);
  }

  /// A receive that does not wait and needs no record. If the link's next frame is a plain tagged
  /// message that a receive with `pattern` would get, it calls `store(tag, payload)`, which may
  /// return false to refuse. Returns the message's order in the mailbox, or 0 if nothing was taken.
  template <class Store>
  [[gnu::always_inline]] std::uint64_t try_receive(FrameReader& link, const TagPattern& pattern,
                                                   Store store) noexcept {
    FrameHead head;
    Part body;
    if (ending_ || !link.peek(head, body) || scope_in(head) > 1) [[unlikely]] {
      return 0;
    }
    const std::uint64_t order =
        receiver_.try_receive(pattern, tag_of(head, scope_in(head)), body, store);
    if (order != 0) [[likely]] {
      link.pop(body);
    }
    return order;
  }

  /// Lets the link hold back the next small message too, because more will follow in this turn.
  void gather() noexcept {
    if (!ending_) wire_.link().gather();
  }

  /// Why nothing more can be sent, once that is so.
  [[nodiscard]] const std::optional<Error>& refusal() const noexcept { return refusal_; }

  /// Only while there is no refusal.
  void submit(Outgoing& outgoing) noexcept { sender_.submit(outgoing); }
  void cancel(Outgoing& outgoing, const Error& reason) noexcept {
    sender_.cancel(outgoing, reason);
  }

  void give_up(Outgoing& outgoing, const Error& reason) noexcept {
    sender_.give_up(outgoing, reason);
  }
  [[nodiscard]] std::string_view state_of(const Outgoing& outgoing) const noexcept {
    return sender_.state_of(outgoing);
  }

  [[nodiscard]] bool peer_is_full() const noexcept { return sender_.peer_is_full(); }

  /// Whether the peer speaks version 2. If not, messages have no `Routing`, and actors one lane.
  [[nodiscard]] bool has_lanes() const noexcept { return has_lanes_; }

  /// See `CreditIssuer::charge`.
  [[nodiscard]] Charge charge(LaneId lane, std::uint64_t bytes) noexcept {
    return credit().charge(lane, bytes);
  }
  [[nodiscard]] CreditIssuer& credit() noexcept { return receiver_.credit(); }
  void report_handlers(std::uint32_t flags) noexcept { receiver_.report_handlers(flags); }
  [[nodiscard]] bool peer_says(std::uint32_t flag) const noexcept {
    return sender_.peer_says(flag);
  }

  [[nodiscard]] Movers& movers() noexcept { return movers_; }

  /// Nothing new may be started there once there is a refusal.
  [[nodiscard]] Initiator& accesses() noexcept { return initiator_; }

  /// Delivers what was sent, and aborts if that has not happened by `deadline`.
  void close(TimePoint deadline) noexcept;

  /// Ends at once, and tells the peer if the link has room.
  void abort(const Error& ending) noexcept;

  /// Does what was put off. Call it when the host is asked to, and at `deadline()`.
  void advance(TimePoint now) noexcept;
  [[nodiscard]] TimePoint deadline() const noexcept;

  bool on_frame(const FrameHead& head, std::span<const std::byte> body) noexcept override;
  std::byte* landing_place(const FrameHead& head) noexcept override;
  void on_writable() noexcept override { host_.request_turn(); }
  void on_broken(const Error& cause) noexcept override;

  [[nodiscard]] const std::optional<Error>& ending() const noexcept { return ending_; }
  [[nodiscard]] bool close_timed_out() const noexcept { return close_timed_out_; }
  /// Leaves the message that was just sent out of `unconfirmed`. It must be one of 64 KiB or less.
  void on_own_message() noexcept { sender_.on_own_message(); }
  [[nodiscard]] std::uint64_t unconfirmed() const noexcept {
    return sender_.confirmations().unconfirmed(close_timed_out_) + initiator_.lost();
  }
  [[nodiscard]] std::uint64_t bytes_held() const noexcept { return receiver_.bytes_held(); }
  void add_to_snapshot(TimePoint now, Snapshot& snapshot);

  /// The error for what a close or an abort on this side has ended.
  [[nodiscard]] Error closed_here(std::string_view how = "closed") const;

 private:
  static constexpr auto reply_scope = static_cast<std::uint32_t>(Space::reply);

  FrameOutcome on_other_frame(FrameHead head, Part body) noexcept;
  bool on_flow_frame(const FrameHead& head, Part body) noexcept;
  bool on_control(const FrameHead& head, std::span<const std::byte> body) noexcept;
  bool on_decline(std::uint64_t number, Part body) noexcept;
  bool on_memory_frame(const FrameHead& head, Part body) noexcept;
  bool on_mover_frame(const FrameHead& head, Part body) noexcept;
  bool advance_movers() noexcept;
  void on_peer_close() noexcept;
  void reject(const FrameHead& head) noexcept;
  void run_out_of_memory(const FrameHead& head) noexcept;
  void end(const Error& ending) noexcept;

  std::string peer_;
  SessionHost& host_;
  bool has_lanes_;
  Wire wire_;
  Movers movers_;
  Initiator initiator_;
  Responder responder_;
  Sender sender_;
  Receiver receiver_;
  std::optional<Error> refusal_;
  std::optional<Error> breakage_;  ///< Why the link broke, while the ending is put off.
  std::optional<Error> ending_;
  TimePoint close_deadline_ = TimePoint::max();
  unsigned bulk_turn_ = 0;
  bool close_timed_out_ = false;
};

}  // namespace ferry::detail
