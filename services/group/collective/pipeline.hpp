#pragma once

#include <deque>

#include "core/runtime/loop.hpp"
#include "ferry/future.hpp"
#include "protocol/collective/schedule.hpp"

namespace ferry::detail {

/// Runs a `Schedule`, with a few sends and a few receives under way at a time. Destroy it only when
/// `advance` has returned true, because until then the connections may be using its memory.
class Pipeline : Immovable {
 public:
  /// How many sends, and how many receives, are under way at most.
  static constexpr std::size_t window = 4;

  virtual ~Pipeline() = default;

  /// Takes every step that it can, and schedules `owner` when there is more to do. True when no
  /// step is under way, and none is left or one has failed.
  bool advance(Loop& loop, Job& owner);

  /// Starts no more steps, and ends those under way as soon as their memory is free.
  void abort(const Error& reason);

  [[nodiscard]] const Result<void>& outcome() const noexcept { return outcome_; }

  /// False if a failed receive has left the memory with hardware that may still write it.
  [[nodiscard]] bool memory_is_free() const noexcept { return memory_is_free_; }

  /// The peer of the oldest step that has not ended.
  [[nodiscard]] int awaited() const noexcept;

 protected:
  /// If `is_direct`, each step is first offered to `try_send` or `try_receive`.
  explicit Pipeline(Schedule schedule, bool is_direct = false) noexcept
      : schedule_(std::move(schedule)), is_direct_(is_direct) {}

  /// These take a whole step at once, or do nothing and return false.
  virtual bool try_send(const Step& /*step*/) { return false; }
  virtual bool try_receive(const Step& /*step*/) { return false; }

  virtual Future<void> send(const Step& step) = 0;
  /// `slot` is below `window`, and no two receives that are under way have the same one.
  virtual Future<void> receive(const Step& step, std::size_t slot) = 0;
  /// Called for each receive that has succeeded, in the order of the schedule.
  virtual void apply(const Step& /*step*/, std::size_t /*slot*/) {}

  const Schedule schedule_;
  bool memory_is_free_ = true;

 private:
  /// The sends or the receives. Only the oldest is watched, since they take effect in order.
  struct Steps final : Watch {
    ~Steps() override { unwatch(); }
    void run() noexcept override { owner->run(); }

    [[nodiscard]] std::size_t started() const noexcept { return ended + under_way.size(); }
    /// Removes the oldest if it has ended.
    std::optional<Result<void>> pop();

    std::deque<Future<void>> under_way;
    std::size_t ended = 0;
    Job* owner = nullptr;
  };

  /// How many receives may be under way. A direct receive is possible only when none is.
  [[nodiscard]] std::size_t slots() const noexcept { return is_direct_ ? 1 : window; }
  [[nodiscard]] const Step* next_send() const noexcept;
  bool take_direct_steps();
  void start_sends();
  void start_receives();

  const bool is_direct_;
  Steps sends_;
  Steps receives_;
  Result<void> outcome_;
};

}  // namespace ferry::detail
