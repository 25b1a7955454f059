#pragma once

#include "protocol/flow/outgoing.hpp"

namespace ferry::detail {

/// A sender's flushes. Each waits until the sender has sent what came before it, then goes as a
/// `flush` frame, and ends with the ack that says that those messages are settled.
class Flushes : Immovable {
 public:
  explicit Flushes(Wire& wire) noexcept : wire_(wire) {}

  void add(Outgoing& flush) noexcept;

  [[nodiscard]] Outgoing* first_unsent() const noexcept { return unsent_.front(); }
  [[nodiscard]] Outgoing* last_unsent() const noexcept { return unsent_.back(); }
  [[nodiscard]] bool any_await_ack() const noexcept { return !sent_.empty(); }

  /// False if the link is full. Any number of flushes can then be passed to `await_ack`.
  [[nodiscard]] bool send_frame() noexcept;
  /// `flush` ends once the first `covers` messages are settled.
  void await_ack(Outgoing& flush, std::uint64_t covers) noexcept;

  /// An unsent flush waits for a message that the peer has not fetched. An extra frame, which
  /// `send_urgent_frame` sends, has the peer fetch it without waiting for a receive.
  void note_urgent_fetch() noexcept { fetch_is_urgent_ = true; }
  [[nodiscard]] bool send_urgent_frame() noexcept { return !fetch_is_urgent_ || send_frame(); }

  void on_declined(const Outgoing& message, Refusal refusal, const Error& reason) noexcept;
  /// False if the ack is for a frame that was not sent.
  [[nodiscard]] bool on_ack(std::uint64_t flush_count, std::uint64_t settled) noexcept;

  void finish(Outgoing& flush, const Result<void>& outcome) noexcept;
  void end(const Error& ending) noexcept;

  template <class Visit>
  void for_each(Visit visit) const {
    unsent_.for_each(visit);
    sent_.for_each(visit);
  }

 private:
  Wire& wire_;
  List<Outgoing> unsent_;
  List<Outgoing> sent_;
  std::uint64_t frames_sent_ = 0;
  std::optional<Error> peer_is_closing_;
  bool fetch_is_urgent_ = false;
};

}  // namespace ferry::detail
