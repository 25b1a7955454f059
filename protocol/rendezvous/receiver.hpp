#pragma once

#include <map>
#include <optional>

#include "ferry/duration.hpp"
#include "protocol/flow/credit_issuer.hpp"
#include "protocol/flow/round_trip.hpp"
#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

enum class FrameOutcome : std::uint8_t { go_on, yield, broken, out_of_memory };

/// The receiving half of a session: puts a peer's messages in the mailbox, fetches announced
/// payloads, and acknowledges. It must outlive those messages.
class Receiver final : Source::Keeper, Immovable {
 public:
  struct Setting {
    Mailbox& mailbox;
    Source& source;
    WorkerBudgets& budgets;
    Nanoseconds fetch_grace;
    std::uint64_t largest_message;
    Agreement agreement = {};
  };

  Receiver(Wire& wire, Mover* mover, SessionHost& host, const Setting& setting) noexcept;

  /// `yield`: the last posted receive has its message, and the application should get to post the
  /// next before more frames are read.
  [[gnu::always_inline]] FrameOutcome on_eager(Tag tag,
                                               std::span<const std::byte> payload) noexcept {
    if (!credit_.spend_bytes(cost_of(payload.size())) || peer_closed_) [[unlikely]] {
      return FrameOutcome::broken;
    }
    if (credit_.running_low() || wants_ack_timer_) host_.request_turn();
    const bool delivered = mailbox_.try_deliver(source_, tag, payload);
    if (!delivered && !keep(tag, payload, cost_of(payload.size()), nullptr, Payer::connection))
      return FrameOutcome::out_of_memory;
    ++next_number_;
    ++arrived_;
    bytes_arrived_ += payload.size();
    return delivered && !mailbox_.has_receives() ? FrameOutcome::yield : FrameOutcome::go_on;
  }

  /// The same for one that is not a plain tagged message.
  FrameOutcome on_other_eager(const FrameHead& head, Part body, Payer payer) noexcept;
  FrameOutcome on_announce(const FrameHead& head, Part body, Payer payer) noexcept;

  // False means that the frame breaks the protocol.
  [[nodiscard]] bool on_chunk(const FrameHead& head, std::span<const std::byte> body) noexcept;
  [[nodiscard]] bool on_placed(std::uint64_t number, Part body) noexcept;
  [[nodiscard]] bool on_lend(std::uint64_t number, Part body) noexcept;
  [[nodiscard]] bool on_revoke(std::uint64_t number) noexcept;
  [[nodiscard]] bool on_pong() noexcept;
  void on_flush(std::uint64_t count) noexcept;
  void on_close() noexcept;

  /// Where a chunk belongs, or null if it was not asked for.
  [[nodiscard]] std::byte* landing_place(const FrameHead& head) const noexcept;

  /// From now on, what cannot be fetched at once is declined.
  void close() noexcept;

  [[nodiscard]] CreditIssuer& grants() noexcept { return credit_; }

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
    return std::min({fetch_at_, ack_at_, stop_holding_at_, warn_at_});
  }
  void end(const Error& ending) noexcept;

  /// Whether a payload has all arrived, and is on its way to the GPU.
  [[nodiscard]] bool is_landing() const noexcept;
  [[nodiscard]] bool peer_closed() const noexcept { return peer_closed_; }

  /// Whether the peer has closed, and all that it sent has been dealt with.
  [[nodiscard]] bool drained() const noexcept { return peer_closed_ && unsettled_.empty(); }

  /// Whether the peer has also been told so.
  [[nodiscard]] bool finished() const noexcept { return drained() && !ack_due(); }

  [[nodiscard]] std::uint64_t bytes_held() const noexcept { return credit_.bytes_held(); }
  void add_to_snapshot(Snapshot& snapshot) const;

 private:
  class Kept;
  class Announced;

  bool keep(Tag tag, Part payload, std::uint64_t cost, LabelPtr label, Payer payer) noexcept;
  std::unique_ptr<Arrival> keep(Tag tag, Buffer payload, LabelPtr label) noexcept override;
  FrameOutcome accept_pushed(Tag tag, std::uint64_t size, LabelPtr label, Payer payer) noexcept;
  void grant_credit(TimePoint now) noexcept;
  void limit_holding(TimePoint now) noexcept;
  void watch_for_stall(TimePoint now) noexcept;
  void turn_away(Tag tag, std::uint64_t size) noexcept;
  void fetch(Announced& message) noexcept;
  void note_progress(std::uint64_t number) noexcept;
  void request_chunks(Announced& message) noexcept;
  void fetch_unclaimed(TimePoint now) noexcept;
  bool prefetch(Announced& message) noexcept;
  bool take_from_pool(Announced& message) noexcept;
  bool claim(Announced& message) noexcept;
  void pull() noexcept;
  std::size_t take_turn(List<Announced>& line) noexcept;
  std::size_t pull_part(Announced& message) noexcept;
  bool on_helping_chunk(std::uint64_t number, Part body) noexcept;
  void land_if_whole(Announced& message) noexcept;
  void fetch_to_gpu(Announced& message) noexcept;
  void on_chunk_for_gpu(Announced& message, Part body) noexcept;
  void follow_gpu() noexcept;
  void finish_gpu_step(Announced& message) noexcept;
  void decline(Announced& message, Refusal refusal, const std::string& failure = {}) noexcept;
  void land(Announced& message) noexcept;
  void withdraw(Announced& message) noexcept;
  void settle(Announced& message) noexcept;
  [[nodiscard]] Announced* expecting(const FrameHead& chunk) const noexcept;
  [[nodiscard]] std::uint64_t settled() const noexcept;
  [[nodiscard]] bool ack_due() const noexcept;

  Wire& wire_;
  Mover* mover_;
  SessionHost& host_;
  Mailbox& mailbox_;
  Source& source_;
  Nanoseconds fetch_grace_;
  std::uint64_t largest_message_;
  bool has_lanes_;
  CreditIssuer credit_;
  RoundTrip round_trip_;

  std::uint64_t next_number_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t bytes_arrived_ = 0;
  std::uint64_t handed_over_ = 0;
  std::map<std::uint64_t, Announced*> unsettled_;

  /// An announced message is in at most one of these.
  List<Announced> fresh_;      ///< Its grace starts in the next turn.
  List<Announced> waiting_;    ///< For a receive, or the end of its grace.
  List<Announced> overdue_;    ///< For a receive, or room in the budget.
  List<Announced> on_demand_;  ///< For a receive alone.
  List<Announced> pulling_;
  List<Announced> helped_;
  List<Announced> on_gpu_;
  std::size_t pulled_alone_ = 0;  ///< Since the last helping chunk.
  bool was_helped_ = false;       ///< Since the last turn.
  bool receives_keep_up_ = false;
  TimePoint kept_up_at_;
  TimePoint fetch_at_ = TimePoint::max();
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
