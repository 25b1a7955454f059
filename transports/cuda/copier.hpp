#pragma once

#include <functional>
#include <optional>
#include <set>

#include "core/gpu/storage.hpp"
#include "core/runtime/loop.hpp"

// Copies by the GPU, for one loop's thread. Nothing here waits for it, or runs user code.

namespace ferry::detail::gpu {

/// Called when something that was pending has ended. It may only schedule work.
using Wake = std::function<void()>;

/// Some bytes of a copy, by their offsets in its two sides.
struct Run {
  std::size_t to;
  std::size_t from;
  std::size_t size;
};

/// With more launches than this under way in a stream, the next could block.
inline constexpr std::size_t most_runs = 128;

/// Neither side is pageable memory.
struct CopyOrder {
  Slice to;
  Slice from;
  std::vector<Run> runs;
  /// Dropped on the loop's thread, once the GPU has finished.
  std::shared_ptr<void> hold;
};

/// A copy that was ordered, or a wait for events. Dropping it cancels one that still waits for
/// events. One that the GPU has begun goes on, and keeps its memory meanwhile.
class Copy {
 public:
  Copy() = default;
  Copy(Copy&&) noexcept = default;
  Copy& operator=(Copy other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Copy() {
    if (state_) state_->wake = {};
  }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  /// True once it is done.
  [[nodiscard]] Result<bool> poll() const noexcept {
    if (!state_->ended) return false;
    const auto& failure = state_->failure;
    return failure ? Result<bool>(*failure) : true;
  }

 private:
  friend class Copier;

  struct State {
    CopyOrder order;
    ContextHandle context = nullptr;  ///< Of the stream that copies.
    Events events;
    std::unique_ptr<Event> event;
    Wake wake;  ///< Empty once the copy was dropped.
    std::optional<Error> failure;
    bool ended = false;
  };

  std::shared_ptr<State> state_;
};

/// Polls one worker's copies and waits. While the loop sleeps
/// it looks from a timer.
class Copier final : Poller, Timer, Stoppable {
 public:
  /// `on_device_failure` is called when one of Ferry's own streams reports an error, which CUDA
  /// does for a fault of the GPU and not for a bad argument. Such a fault lasts, so it is reported
  /// once for each CUDA context, and again only after a copy there has succeeded.
  Copier(Loop& its_loop, Function<void(const Error&)> on_device_failure) noexcept
      : loop(its_loop), on_device_failure_(std::move(on_device_failure)) {}

  Copy start(CopyOrder order, Wake wake);
  Copy when_passed(Events events, Wake wake);

  /// Whether the GPU may still write some of `memory`.
  [[nodiscard]] bool writes_to(const Slice& memory) const noexcept;

  /// While there is a `refusal`, new copies fail with it. Those under way go on.
  void set_refusal(std::optional<Error> refusal) noexcept { refusal_ = std::move(refusal); }

  [[nodiscard]] std::uint64_t copies_started() const noexcept { return copies_started_; }
  [[nodiscard]] std::size_t pending() const noexcept { return pending_.size(); }

  Loop& loop;

 private:
  Copy follow(std::shared_ptr<Copy::State> state, Wake wake);
  bool advance(Copy::State& copy) noexcept;
  void note_fault(ContextHandle context, const Error& cause);
  void launch(Copy::State& copy) noexcept;

  std::size_t poll() noexcept override;
  bool park() noexcept override;
  void expire() noexcept override;
  void on_executor_close() noexcept override;

  std::vector<std::shared_ptr<Copy::State>> pending_;
  Nanoseconds pause_{};
  Function<void(const Error&)> on_device_failure_;
  std::set<ContextHandle> faulty_;
  std::optional<Error> refusal_;
  std::uint64_t copies_started_ = 0;
};

}  // namespace ferry::detail::gpu
