#pragma once

#include <atomic>
#include <chrono>
#include <cstring>
#include <utility>

#include "ferry/duration.hpp"
#include "transports/frame.hpp"

namespace ferry::detail {

/// Lets a receive take its message from where it has arrived in a link, without the link's sink or
/// the mailbox. A link offers frames by setting `arrived_`; one that never does loses only speed.
class FrameReader {
 public:
  /// The next frame, if all of it is here. It stays the next until `pop`. A peer may still be able
  /// to change `body`: read it once.
  [[gnu::always_inline]] bool peek(FrameHead& head, Part& body) noexcept {
    if (!offers_frames_ || (arrived_.empty() && !refill())) [[unlikely]] {
      return false;
    }
    return read_first(head, body);
  }

  /// For a task that would otherwise suspend. True if a frame has come within a moment.
  virtual bool await_frame() noexcept { return false; }

  /// Consumes the frame that `peek` has given.
  [[gnu::always_inline]] void pop(Part body) noexcept {
    skip(body);
    ++popped_;
  }

  /// A receive has taken one of this link's messages from the mailbox.
  void note_claimed() noexcept { ++claimed_; }

  /// A receive waits for the link to deliver.
  void note_waiting() noexcept { taken_before_waiting_ = popped_ + claimed_; }

 protected:
  ~FrameReader() = default;

  /// Sets `arrived_` to the frames that follow, if there are any. It never calls the sink.
  virtual bool refill() noexcept { return false; }

  [[gnu::always_inline]] bool read_first(FrameHead& head, Part& body) const noexcept {
    if (arrived_.size() < sizeof head) [[unlikely]] {
      return false;
    }
    const Part rest = arrived_.subspan(sizeof head);
    std::memcpy(&head, arrived_.data(), sizeof head);
    // Keeps the compiler from reading the head again after it was checked.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (head.size > rest.size()) [[unlikely]] {
      return false;
    }
    body = rest.first(head.size);
    return true;
  }

  [[gnu::always_inline]] void skip(Part body) noexcept {
    arrived_ = arrived_.subspan(sizeof(FrameHead) + body.size());
  }

  [[nodiscard]] bool is_being_read() const noexcept { return (popped_ | claimed_) != 0; }

  /// How many frames, up to `most`, the link should deliver in this turn. Delivering a message that
  /// a task is about to take would only send it through the mailbox. So the frames stay here while
  /// receives take them quickly, and mostly so while receives are emptying the mailbox. A slow task
  /// would hold up the other traffic behind its messages, so for that nothing stays.
  std::size_t allowance(std::size_t most, Nanoseconds since_last_turn) noexcept {
    const std::size_t popped = std::exchange(popped_, 0);
    const std::size_t claimed = std::exchange(claimed_, 0);
    const bool waits = std::exchange(taken_before_waiting_, 0) == popped + claimed;
    if (waits || since_last_turn > slow_receive * static_cast<std::int64_t>(popped + claimed))
      return most;
    return popped > 0 ? 0 : std::min(most, claimed / 8 + 1);
  }

  /// Frames that follow each other, each a head and its body. The last may be incomplete.
  Part arrived_;
  bool offers_frames_ = false;

 private:
  static constexpr Nanoseconds slow_receive = std::chrono::microseconds(2);

  std::size_t popped_ = 0;
  std::size_t claimed_ = 0;
  std::size_t taken_before_waiting_ = 0;
};

}  // namespace ferry::detail
