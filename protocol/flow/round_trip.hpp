#pragma once

#include "ferry/duration.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

/// Finds out whether a round trip to the peer is long enough to limit the rate. A busy peer or a
/// full link also delays an answer, so one quick answer proves that the path is short, but slow
/// answers never prove that it is long.
class RoundTrip {
 public:
  [[nodiscard]] bool is_long() const noexcept { return !quick_ && slow_answers_ >= enough; }

  /// `in_use` says that messages are arriving. An idle connection is not measured.
  void advance(Wire& wire, TimePoint now, bool in_use) {
    if (state_ == State::answered) {
      state_ = State::idle;
      now - asked_at_ < longest_quick ? void(quick_ = true) : void(++slow_answers_);
    }
    if (quick_ || state_ != State::idle) return;
    const bool settling = slow_answers_ > 0 && slow_answers_ < enough;
    if (!settling && (!in_use || (slow_answers_ > 0 && now - asked_at_ < interval))) return;
    state_ = State::asked;
    asked_at_ = now;
    wire.send_control(FrameKind::ping, 0);
  }

  /// False if no ping is outstanding.
  [[nodiscard]] bool on_pong() noexcept {
    return std::exchange(state_, State::answered) == State::asked;
  }

 private:
  enum class State : std::uint8_t { idle, asked, answered };

  static constexpr std::chrono::milliseconds longest_quick{2};
  static constexpr std::chrono::milliseconds interval{100};
  static constexpr std::uint64_t enough = 6;

  TimePoint asked_at_;
  std::uint64_t slow_answers_ = 0;
  State state_ = State::idle;
  bool quick_ = false;
};

}  // namespace ferry::detail
