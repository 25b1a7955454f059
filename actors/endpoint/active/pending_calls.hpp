#pragma once

#include <cstdint>

#include "core/runtime/loop.hpp"

namespace ferry::detail {

/// Counts the calls that wait for one peer's replies, and keeps their deadlines.
///
/// Most calls have the same limit, so their deadlines come in the order of the calls. Those share
/// one timer, and the calls of one turn share one reading of the clock, when that turn ends.
class PendingCalls final : Job, Timer {
 public:
  /// Its timer expires when the call's time is up.
  class Entry : public Timer, public ListNode<Entry> {
   protected:
    explicit Entry(Nanoseconds limit) noexcept : limit_(limit) {}
    [[nodiscard]] Nanoseconds limit() const noexcept { return limit_; }

   private:
    friend PendingCalls;
    Nanoseconds limit_;
    TimePoint deadline_;
  };

  explicit PendingCalls(Loop& loop) noexcept : loop_(loop) {}

  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }
  [[nodiscard]] std::uint64_t next_number() noexcept { return ++last_number_; }

  /// For a call that is made now.
  void add(Entry& call) noexcept {
    if (!loop_.in_turn()) return add(call, Clock::now());
    ++count_;
    of_this_turn_.push_back(call);
    if (!Job::linked()) loop_.at_turn_end(*this);
  }

  void add(Entry& call, TimePoint started) noexcept {
    ++count_;
    set_deadline(call, started);
  }

  /// For a call that may take any time.
  void add_without_limit() noexcept { ++count_; }

  /// Returns how many calls have ended in this turn.
  std::size_t remove(Entry& call) noexcept {
    --count_;
    call.unlink();
    if (call.running()) call.stop();
    if (!loop_.in_turn() || loop_.closed()) return 0;
    if (!Job::linked()) loop_.at_turn_end(*this);
    return ++ended_in_turn_;
  }

  /// For a removed call that ends from the ready queue, and unlinks itself then. Calls end in the
  /// order of their replies, so until then `any_ends_later` tells the next ones to do the same.
  void add_ending(Entry& call) noexcept {
    if (!closed_) ending_.push_back(call);
  }
  [[nodiscard]] bool any_ends_later() const noexcept { return !ending_.empty(); }

  /// Stops the shared timer for good. A call that is left gets its own.
  void close() noexcept;

 private:
  void run() noexcept override;
  void expire() noexcept override;
  void set_deadline(Entry& call, TimePoint started) noexcept;

  Loop& loop_;
  List<Entry> of_this_turn_;
  List<Entry> by_deadline_;
  List<Entry> ending_;
  std::size_t count_ = 0;
  std::size_t ended_in_turn_ = 0;
  std::uint64_t last_number_ = 0;
  bool closed_ = false;
};

}  // namespace ferry::detail
