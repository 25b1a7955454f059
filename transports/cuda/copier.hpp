#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "core/gpu/storage.hpp"
#include "core/runtime/loop.hpp"
#include "transports/cuda/runs.hpp"

// Copies by the GPU, for one loop's thread. Nothing here waits for the application's streams, or
// runs user code.

namespace ferry::detail::gpu {

/// Called when something that was pending has ended. It may only schedule work.
using Wake = std::function<void()>;

/// If neither side is on a GPU, or one is pageable, the runs are small together, because this
/// thread waits for them.
struct CopyOrder {
  Slice to;
  Slice from;
  std::vector<Run> runs;  ///< At least one, and none is empty.
  /// Dropped on the loop's thread, once the GPU has finished.
  std::shared_ptr<void> hold;
  std::size_t lane = 0;  ///< Copies between GPUs in different lanes mostly use different streams.
};

/// A copy that was ordered, or a wait for events. Dropping it cancels a wait. A copy goes on, and
/// keeps its memory meanwhile.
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
  /// Grows as its runs get on.
  [[nodiscard]] std::uint64_t progress() const noexcept { return state_ ? state_->next_run : 0; }

 private:
  friend class Copier;

  struct State {
    CopyOrder order;
    Route route;
    std::size_t next_run = 0;  ///< The first that has not been launched.
    std::size_t launches = 0;  ///< That are under way with some of its runs.
    Events events;
    Wake wake;  ///< Empty once the copy was dropped.
    std::optional<Error> failure;
    bool ended = false;
  };

  std::shared_ptr<State> state_;
};

/// Launches and polls one worker's copies and waits. The copies of one turn that share a stream go
/// to the driver together. While the loop sleeps it looks from a timer.
class Copier final : Poller, Timer, Stoppable {
 public:
  /// `on_device_failure` is called when one of Ferry's own streams reports an error, which CUDA
  /// does for a fault of the GPU and not for a bad argument. Such a fault lasts, so it is reported
  /// once for each CUDA context, and again only after a copy there has succeeded.
  Copier(Loop& its_loop, Function<void(const Error&)> on_device_failure) noexcept
      : loop(its_loop), on_device_failure_(std::move(on_device_failure)) {}

  /// These may end at once, and then do not call `wake`.
  Copy start(CopyOrder order, Wake wake);
  Copy when_passed(Events events, Wake wake);

  /// Whether the GPU may still write some of `memory`.
  [[nodiscard]] bool writes_to(const Slice& memory) const noexcept;

  /// While there is a `refusal`, new copies fail with it. Those under way go on.
  void set_refusal(std::optional<Error> refusal) noexcept { refusal_ = std::move(refusal); }

  [[nodiscard]] std::uint64_t copies_started() const noexcept { return copies_started_; }
  [[nodiscard]] std::size_t pending() const noexcept { return copies_.size() + waits_.size(); }

  Loop& loop;

 private:
  using State = std::shared_ptr<Copy::State>;

  /// Runs that the driver has, with the event behind them.
  struct Launch {
    Route route;
    std::vector<State> copies;
    std::unique_ptr<Event> event;
    std::size_t cost;  ///< In entries of the stream's queue.
  };

  struct Queue {
    std::deque<State> waiting;  ///< With runs that have not been launched.
    std::deque<Launch> launched;
    std::size_t cost = 0;
  };

  Copy handle_for(State state, Wake wake);
  void launch_next(Queue& queue) noexcept;
  bool retire_oldest(Queue& queue) noexcept;
  void conclude(const Launch& launch, const Result<void>& outcome) noexcept;
  void drain_after_failure(const Route& route) noexcept;

  std::size_t poll() noexcept override;
  bool park() noexcept override;
  void expire() noexcept override;
  void on_executor_close() noexcept override;

  std::map<CudaStream, Queue> queues_;
  std::set<State> copies_;
  std::vector<State> waits_;
  Nanoseconds pause_{};
  Function<void(const Error&)> on_device_failure_;
  std::set<ContextHandle> faulty_;
  std::optional<Error> refusal_;
  std::uint64_t copies_started_ = 0;
};

}  // namespace ferry::detail::gpu
