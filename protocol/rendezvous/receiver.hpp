#pragma once

#include <map>
#include <optional>

#include "ferry/duration.hpp"
#include "protocol/flow/round_trip.hpp"
#include "protocol/mailbox/mailbox.hpp"
#include "protocol/rendezvous/prefetcher.hpp"

namespace ferry::detail {

/// What the link is to do after a frame.
enum class FrameOutcome : std::uint8_t {
  go_on,
  yield,   ///< Keep further frames for the next turn.
  broken,  ///< The frame breaks the protocol.
  out_of_memory,
};

/// The receiving half of a session: puts a peer's messages in the mailbox, grants credit for more,
/// and acknowledges them. An announced message becomes a `RendezvousReceive`. It must outlive those
/// messages.
class Receiver final : Source::Keeper, RendezvousReceive::Owner, Immovable {
 public:
  struct Setting {
    Mailbox& mailbox;
    Source& source;
    WorkerBudgets& budgets;
    Nanoseconds fetch_grace;
    std::uint64_t largest_message;
    Agreement agreement = {};
  };

  Receiver(Wire& wire, Movers& movers, SessionHost& host, const Setting& setting) noexcept;

  /// `yield`: a receive has got its message, and the application should get to make the next before
  /// more frames are read. Those can then skip the mailbox.
  [[gnu::always_inline]] FrameOutcome on_eager(Tag tag, Part payload) noexcept {
    const std::uint64_t cost = cost_of(payload.size());
    if (!credit_.spend_bytes(cost) || peer_closed_) [[unlikely]] {
      return FrameOutcome::broken;
    }
    const bool delivered = mailbox_.try_deliver(source_, tag, payload);
    if (!delivered && !keep(tag, payload, cost, nullptr, Payer::connection))
      return FrameOutcome::out_of_memory;
    count_eager(payload.size());
    const bool yields = delivered ? !mailbox_.has_receives() : delivered_last_;
    delivered_last_ = delivered && !yields;
    return yields ? FrameOutcome::yield : FrameOutcome::go_on;
  }

  /// See `Session::try_receive`. A frame that breaks the protocol is left for `on_eager`.
  template <class Store>
  [[gnu::always_inline]] std::uint64_t try_receive(const TagPattern& pattern, Tag tag, Part payload,
                                                   Store store) noexcept {
    const std::uint64_t cost = cost_of(payload.size());
    if (peer_closed_ || !credit_.has_granted(cost) ||
        !mailbox_.is_first_for(source_, pattern, tag) || !store(tag, payload)) [[unlikely]] {
      return 0;
    }
    credit_.spend_granted(cost);
    count_eager(payload.size());
    return mailbox_.count_direct(source_);
  }

  /// Takes a reply if it is for the oldest call. If false, nothing has changed.
  [[gnu::always_inline]] bool try_reply(Tag tag, Part payload) noexcept {
    const std::uint64_t cost = cost_of(payload.size());
    if (peer_closed_ || !credit_.has_granted(cost) || !mailbox_.try_reply(source_, tag, payload))
        [[unlikely]] {
      return false;
    }
    credit_.spend_granted(cost);
    count_eager(payload.size());
    return true;
  }

  /// Takes a message of a call's stream for a receive that is not posted. If false, nothing has
  /// changed.
  bool try_take_items(Tag tag, Part payload, Buffer& items) noexcept {
    const std::uint64_t cost = cost_of(payload.size());
    if (peer_closed_ || !credit_.has_granted(cost) || !mailbox_.is_first_for(source_, tag, tag) ||
        !copy_into(items, payload))
      return false;
    credit_.spend_granted(cost);
    count_eager(payload.size());
    return true;
  }

  /// Like `on_eager`, for any other whole message.
  FrameOutcome on_other_eager(const FrameHead& head, Part body, Payer payer) noexcept;
  FrameOutcome on_announce(const FrameHead& head, Part body, Payer payer) noexcept;

  // False means that the frame breaks the protocol.
  [[nodiscard]] bool on_payload_frame(const FrameHead& head, Part body) noexcept;
  [[nodiscard]] bool on_revoke(std::uint64_t number) noexcept;
  [[nodiscard]] bool on_pong() noexcept;
  void on_flush(std::uint64_t count) noexcept;
  void on_close() noexcept;

  /// Where a chunk belongs, or null if it was not asked for.
  [[nodiscard]] std::byte* landing_place(const FrameHead& head) const noexcept;

  /// From now on, what cannot be fetched at once is declined.
  void close() noexcept;

  [[nodiscard]] CreditIssuer& credit() noexcept { return credit_; }

  /// Sets the flags of `Credit` that say how the handlers stand.
  void report_handlers(std::uint32_t flags) noexcept {
    const std::uint32_t changed = std::exchange(handler_flags_, flags) ^ flags;
    if ((changed != 0 && credit_.any_lane_has_asked()) || (changed & Credit::handlers_flush) != 0)
      host_.request_turn();
  }

  /// Tells the peer what has arrived, if that is news and the link has room.
  void acknowledge() noexcept;

  void advance(TimePoint now) noexcept;
  [[nodiscard]] TimePoint deadline() const noexcept {
    return std::min({prefetcher_.deadline(), ack_at_, stop_holding_at_, warn_at_});
  }
  void end(const Error& ending) noexcept;

  /// Lands the payloads that have all arrived, without waiting for their keys to be withdrawn.
  void land_withdrawing() noexcept;

  /// Whether a payload has all arrived, and is on its way to device memory.
  [[nodiscard]] bool is_copying_to_device() const noexcept;
  [[nodiscard]] bool peer_closed() const noexcept { return peer_closed_; }

  /// Whether the peer has closed, and all that it sent has been dealt with.
  [[nodiscard]] bool drained() const noexcept { return peer_closed_ && unsettled_.empty(); }

  /// Whether the peer has also been told so.
  [[nodiscard]] bool finished() const noexcept { return drained() && !ack_due(); }

  [[nodiscard]] std::uint64_t bytes_held() const noexcept { return credit_.bytes_held(); }
  void add_to_snapshot(Snapshot& snapshot) const;

 private:
  [[gnu::always_inline]] void count_eager(std::size_t size) noexcept {
    if (credit_.running_low() || wants_ack_timer_) [[unlikely]] {
      host_.request_turn();
    }
    ++next_number_;
    ++arrived_;
    bytes_arrived_ += size;
  }

  bool keep(Tag tag, Part payload, std::uint64_t cost, LabelPtr label, Payer payer) noexcept;
  std::unique_ptr<Arrival> keep(Tag tag, Buffer payload, LabelPtr label) noexcept override;
  FrameOutcome accept_pushed(Tag tag, std::uint64_t size, LabelPtr label, Payer payer) noexcept;
  void grant_credit(TimePoint now) noexcept;
  void limit_holding(TimePoint now) noexcept;
  void watch_for_stall(TimePoint now) noexcept;
  void refuse_arrival(Tag tag, std::uint64_t size) noexcept;
  void advance_payloads() noexcept;
  void decline_left_over() noexcept;
  void land(RendezvousReceive& message) noexcept;
  void settle(RendezvousReceive& message) noexcept;
  [[nodiscard]] RendezvousReceive* find(std::uint64_t number) const noexcept;

  void on_progress(std::uint64_t number) noexcept override { prefetcher_.on_progress(number); }
  void keep_advancing(RendezvousReceive& message) noexcept override;
  void never_prefetch(RendezvousReceive& message) noexcept override {
    prefetcher_.add_on_demand(message);
  }
  void decline(RendezvousReceive& message, Refusal refusal,
               const std::string& failure) noexcept override;
  void on_buffer_adopted() noexcept override { ++adopted_; }

  [[nodiscard]] std::uint64_t settled() const noexcept;
  [[nodiscard]] bool ack_due() const noexcept;

  Wire& wire_;
  Movers& movers_;
  SessionHost& host_;
  Mailbox& mailbox_;
  Source& source_;
  std::uint64_t largest_message_;
  bool has_lanes_;
  bool peer_on_this_host_;
  CreditIssuer credit_;
  RoundTrip round_trip_;
  Prefetcher prefetcher_;

  std::uint64_t next_number_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t bytes_arrived_ = 0;
  std::uint64_t adopted_ = 0;
  std::map<std::uint64_t, RendezvousReceive*> unsettled_;  ///< By number.
  List<RendezvousReceive> advancing_;
  bool has_pulled_ = false;
  bool delivered_last_ = false;  ///< The last tagged message found a receive, and the link went on.

  TimePoint stop_holding_at_ = TimePoint::max();
  std::uint32_t handler_flags_ = 0;
  bool heard_announcement_ = false;  ///< Since the last turn.

  TimePoint warn_at_ = TimePoint::max();
  std::uint64_t releases_seen_ = 0;
  bool warned_ = false;

  std::uint64_t flush_count_ = 0;
  std::uint64_t flush_covers_ = 0;
  std::uint64_t acked_flush_count_ = 0;
  Ack acked_{};
  TimePoint ack_at_ = TimePoint::max();  ///< For one that no flush has asked for.
  bool wants_ack_timer_;                 ///< Whether the next arrival has to start that timer.
  bool closing_ = false;
  bool peer_closed_ = false;
};

}  // namespace ferry::detail
