#pragma once

#include "ferry/duration.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

/// Keeps the link's queue short while small messages share it with payloads, because a small
/// message waits for every byte that was written before it.
///
/// For a while after each small message, chunks are *paced*: they are small, a turn sends one, and
/// each follows a ping. The pong says that the peer has read all before that chunk, and only two
/// pings may be unanswered. That alone would starve payloads if the path is slow to answer or
/// either side's turns are long, so chunks also go whenever they have fallen behind 1 GB/s.
class Pacer {
 public:
  /// The word of these pings. Those that measure the round trip have 0.
  static constexpr std::uint64_t ping_word = 1;

  /// A version 1 peer does not answer pings, so for it only the chunks and the turns are small.
  Pacer(Wire& wire, bool peer_answers) noexcept : wire_(wire), peer_answers_(peer_answers) {}

  /// For a turn that has payloads to send.
  void begin_turn(TimePoint now, bool after_small_messages) noexcept;
  /// For a turn that leaves none.
  void on_idle() noexcept;

  /// How large a chunk may be sent now. After 0, a turn comes by request or at `deadline`.
  [[nodiscard]] std::size_t admit() noexcept;
  void on_chunk(std::size_t size) noexcept;

  /// False if no ping is outstanding.
  [[nodiscard]] bool on_pong() noexcept;

  [[nodiscard]] TimePoint deadline() const noexcept { return waits_ ? due_at_ : TimePoint::max(); }

 private:
  Wire& wire_;
  TimePoint now_;
  TimePoint due_at_;            ///< When the next chunk has to go, to keep up the lowest rate.
  std::size_t paced_left_ = 0;  ///< Bytes to send behind pings, before pacing ends.
  unsigned unanswered_ = 0;
  bool peer_answers_;
  bool idle_ = true;
  bool sent_in_turn_ = false;
  bool waits_ = false;
};

}  // namespace ferry::detail
