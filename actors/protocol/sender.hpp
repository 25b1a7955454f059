#pragma once

#include <optional>
#include <unordered_map>

#include "actors/mailbox/census.hpp"
#include "actors/protocol/initiator.hpp"
#include "actors/protocol/outgoing.hpp"
#include "actors/protocol/wire.hpp"

namespace ferry::detail {

/// The sending half of a session. A small message goes at once if there is credit. Any other is
/// announced, and its payload waits here until the receiver asks for it.
class Sender : Immovable {
 public:
  Sender(Wire& wire, Mover* mover, SessionHost& host, Initiator& accesses) noexcept
      : wire_(wire),
        mover_(mover),
        host_(host),
        accesses_(accesses),
        eager_limit_(wire.link().eager_limit()) {}

  /// Sends a message whole and now, or does nothing. Only while the session is open.
  bool try_send(Tag tag, std::span<const std::byte> payload) noexcept {
    if (!queue_.empty() || !can_be_eager(payload.size()) || !write_eager(tag, payload))
      return false;
    ++owed_;
    return true;
  }

  bool try_send(const Contents& contents) noexcept {
    if (!contents.labelled() && contents.pieces.empty())
      return try_send(contents.tag, contents.payload);
    if (!queue_.empty() || !can_be_eager(eager_size(contents)) || !write_eager(contents))
      return false;
    ++owed_;
    return true;
  }

  void submit(Outgoing& outgoing) noexcept;

  /// Ends `outgoing` with `reason`, unless its payload has begun to move. It does not wait for the
  /// peer, so it also wins against a receiver that is busy or frozen.
  void cancel(Outgoing& outgoing, const Error& reason) noexcept;

  /// Sends the close frame behind everything that was submitted.
  void close() noexcept;

  /// These two do what was put off.
  void send_queue() noexcept;
  void send_chunks() noexcept;

  void end(const Error& ending) noexcept;

  /// Whether the close frame is out and the peer has answered every message and flush.
  [[nodiscard]] bool finished() const noexcept {
    return close_sent_ && ack_.settled == next_number_ && flushes_.empty();
  }

  [[nodiscard]] std::uint64_t sent() const noexcept { return next_number_; }

  /// How many messages, of those not cancelled, the peer has not acknowledged.
  [[nodiscard]] std::uint64_t unconfirmed() const noexcept {
    return owed_ - std::min(owed_, ack_.arrived);
  }

  /// Adds the time since the last call to the stall on credit, if there was one then.
  void time_stall(TimePoint now) noexcept;
  void survey(Census& census) const;

  // Frames from the receiver. False means that the frame breaks the protocol.
  [[nodiscard]] bool on_fetch(std::uint64_t number, Part body) noexcept;
  [[nodiscard]] bool on_copied(std::uint64_t number, bool success) noexcept;
  [[nodiscard]] bool on_help(std::uint64_t number) noexcept;
  [[nodiscard]] bool on_taken(std::uint64_t number) noexcept;
  [[nodiscard]] bool on_decline(std::uint64_t number, const Error& refusal) noexcept;
  [[nodiscard]] bool on_reject(std::uint64_t number, const Error& reason) noexcept;
  [[nodiscard]] bool on_ack(std::uint64_t flush_count, const Ack& ack) noexcept;
  void on_credit(const Credit& credit) noexcept;

 private:
  [[nodiscard]] bool can_be_eager(std::size_t size) const noexcept {
    return size <= eager_limit_ && cost_of(size) <= credit_;
  }

  bool write_eager(Tag tag, std::span<const std::byte> payload) noexcept {
    const auto kind =
        static_cast<FrameKind>(static_cast<unsigned>(FrameKind::eager) + Spaces::scope_of(tag));
    if (!wire_.try_send(make_head(kind, tag.value(), payload.size(), tag.channel()), payload))
      return false;
    credit_ -= cost_of(payload.size());
    bytes_sent_ += payload.size();
    ++next_number_;
    return true;
  }

  /// The body of the one frame that would carry it all.
  static std::size_t eager_size(const Contents& contents) noexcept {
    if (!contents.pieces.empty() && contents.size > 0) return largest_inline_body + 1;
    if (!contents.labelled()) return contents.size;
    if (contents.more.size() + 3 > most_parts) return largest_inline_body + 1;
    return sizeof(LabelFields) + contents.header.size() + contents.size;
  }

  bool write_eager(const Contents& contents) noexcept;
  bool write_chunk(Outgoing& message) noexcept;
  void advance_feeds() noexcept;
  [[nodiscard]] bool is_announced(const Outgoing& message) const noexcept;
  [[nodiscard]] bool lacks_credit() const noexcept;
  bool start(Outgoing& outgoing) noexcept;
  bool announce(Outgoing& message) noexcept;
  Outgoing* take_announced(std::uint64_t number) noexcept;
  static bool reclaim(Outgoing& message) noexcept;
  static void finish(Outgoing& outgoing, const Result<void>& outcome) noexcept;

  Wire& wire_;
  Mover* mover_;
  SessionHost& host_;
  Initiator& accesses_;
  std::size_t eager_limit_;

  std::uint64_t credit_ = initial_credit;
  std::uint64_t announcements_ = initial_announcements;
  bool peer_budget_full_ = false;

  List<Outgoing> queue_;
  List<Outgoing> announced_;
  List<Outgoing> streaming_;
  List<Outgoing> feeding_;
  List<Outgoing> flushes_;
  std::unordered_map<std::uint64_t, Outgoing*> announced_by_number_;
  std::size_t streamed_in_slice_ = 0;

  std::uint64_t next_number_ = 0;
  std::uint64_t owed_ = 0;
  std::uint64_t bytes_sent_ = 0;
  Nanoseconds stalled_{0};
  std::optional<TimePoint> stalled_since_;
  std::uint64_t flush_count_ = 0;
  Ack ack_{};
  std::uint64_t first_declined_ = ~std::uint64_t{0};
  std::optional<Error> refusal_;
  bool closing_ = false;
  bool close_sent_ = false;
};

}  // namespace ferry::detail
