#pragma once

#include <sys/epoll.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "core/diagnostics/log.hpp"
#include "core/os/fd.hpp"
#include "core/runtime/loan.hpp"
#include "ferry/config.hpp"
#include "ferry/detail/executor.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/operation.hpp"
#include "ferry/detail/ref.hpp"

// The event loop of a worker, and the two ways in which it learns of I/O: pollers and descriptors.

namespace ferry::detail {

class Loop;

/// Something that the loop polls in every turn while it is active. A poller that has been quiet for
/// a while is parked, so the cost of a turn follows the active peers, not the connected ones.
class Poller : public ListNode<Poller> {
 public:
  /// Returns the amount of work done. It may deactivate this poller, and no other.
  virtual std::size_t poll() noexcept = 0;

  /// Prepares to stop being polled, by arranging for a descriptor to signal the next work. Returns
  /// false if there is work already.
  virtual bool park() noexcept = 0;

 protected:
  ~Poller() = default;

 private:
  friend Loop;
  bool worked_ = false;
};

/// The loop's interest in one descriptor, level-triggered. It must end before the descriptor does.
class FdWatch : Immovable {
 public:
  /// Starts or changes the interest. `events` are epoll's.
  Result<void> watch(Loop& loop, int fd, std::uint32_t events);
  void unwatch() noexcept;

 protected:
  ~FdWatch() { unwatch(); }

 private:
  friend Loop;

  /// Runs no user code. Returns the amount of work done.
  virtual std::size_t on_events(std::uint32_t events) noexcept = 0;

  Loop* loop_ = nullptr;
  int fd_ = -1;
  std::uint32_t events_ = 0;
};

/// An event loop. One turn runs the inbox, descriptors, pollers, timers, the ready queue, and last
/// the jobs given to `at_turn_end`. Other threads may make only the calls that say "Any thread".
class Loop final : public Executor {
 public:
  /// The loop holds a reference to itself until `finish` or `discard`.
  static Result<Ref<Loop>> create(Log log, IdleMode mode, Nanoseconds spin_time);

  using Executor::bind_to_this_thread;

  /// Takes turns, idling between them, until `stop`. Then it finishes.
  void run();

  /// Before `run`. Lets the loop be lent to a thread that keeps waiting for it; see `Loan`.
  void allow_loans() noexcept { lends_ = true; }
  void on_blocked(OperationBase& operation, const void* thread) noexcept override;
  bool drive_borrowed(const OperationBase& operation) noexcept override;

  /// One turn, which first sleeps if the loop has been idle for long enough.
  void step();

  /// One turn that does not wait.
  std::size_t progress();

  void stop() noexcept { stopping_ = true; }
  [[nodiscard]] bool stopping() const noexcept { return stopping_; }

  /// Between turns, after `stop`. Closes the executor, then calls what `on_finish` was given.
  void finish();
  void on_finish(Function<void()> callback) { on_finish_ = std::move(callback); }

  /// Finishes a loop that never got its thread.
  void discard() {
    bind_to_this_thread();
    finish();
  }

  /// These are for a caller that sleeps on `descriptor()` itself. The first two return false if it
  /// should run another turn instead.
  [[nodiscard]] bool wants_sleep() const noexcept;
  bool prepare_to_sleep() noexcept;
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

  /// From now on, `descriptor()` is readable whenever there is work while no turn is running.
  void export_descriptor() noexcept;

  /// To be called when control goes back to the application.
  void return_to_application() noexcept;

  /// Any thread. Ends the current or the next sleep.
  void interrupt() noexcept;

  void set_idle_mode(IdleMode mode) noexcept { idle_mode_ = mode; }
  void activate(Poller& poller) noexcept;

  /// During a turn, for a link that may gather frames. Whether only a moment has passed since
  /// `last_time` or the turn's start, so that the next frames will probably come soon too. It sets
  /// `last_time`.
  bool is_soon_after(TimePoint& last_time) const noexcept;

  /// Between two pieces of user code. If the turn has taken milliseconds, runs the jobs for its end
  /// now, so that what was gathered does not wait for all the rest.
  void send_if_overdue() noexcept {
    if (!turn_end_.empty()) check_if_overdue();
  }

  /// If the turn has taken milliseconds, has the running task let other work run at its next step.
  void preempt_if_overdue() noexcept {
    if (last_tick() > now_) steps_left_ = 0;
  }

  /// For a task that is about to suspend. If the loop would then do nothing but poll `poller`, this
  /// does the same from within the task, for a moment, and returns true as soon as `has_work()`
  /// does. The jobs for the turn's end run first, so that everything has been sent.
  template <class HasWork>
  bool spin_in_task(const Poller& poller, HasWork has_work) noexcept {
    if (!prepare_to_spin(poller)) return false;
    for (int polls = 0; polls < idle_polls; ++polls, relax()) {
      if (!has_work()) continue;
      spins_left_ -= polls;
      return true;
    }
    return false;
  }

  [[nodiscard]] std::uint64_t turn_number() const noexcept { return turn_number_; }

  /// During a turn: the time from the start of the turn before it.
  [[nodiscard]] Nanoseconds since_last_turn() const noexcept { return now_ - last_turn_; }

  /// Says that a socket is carrying messages, so descriptors are worth checking in every turn.
  void expect_socket_traffic() noexcept { socket_traffic_until_ = now_ + quiet_period; }

  /// During a turn: runs `job` once when the turn ends. It runs no user code.
  void at_turn_end(Job& job) noexcept { turn_end_.push_back(job); }

  /// Runs `job` after the ready queue of this turn or the next. The job counts as work only if it
  /// calls `count_work`. The loop stays awake to run it only if it is `urgent`.
  void in_next_turn(Job& job, bool urgent) noexcept;
  /// Yields the core before the next turn. Call it after giving work to another thread, which may
  /// be waiting for this core.
  void give_way() noexcept { gives_way_ = true; }
  void count_work() noexcept { ++extra_work_; }

  /// Any thread.
  [[nodiscard]] const Log& log() const noexcept { return log_; }
  void warn(std::string_view text) noexcept override { log_.warn("{}", text); }

 private:
  friend FdWatch;
  enum class Wait : std::uint8_t { no, briefly, until_woken };

  /// A poller or a socket that does nothing for this long is no longer treated as active.
  static constexpr std::chrono::milliseconds quiet_period{1};

  /// How many times an idle turn polls before it reads the clock again.
  static constexpr int idle_polls = 64;

  /// Leaves the core to its other hardware thread, which may be the peer.
  static void relax() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }

  /// After this long without work, a spinning loop yields its core, which the peer may be waiting
  /// for.
  static constexpr std::chrono::microseconds yield_after{20};

  Loop(Log log, IdleMode mode, Nanoseconds spin_time, Fd epoll, Fd wake_fd, Fd timer_fd);
  ~Loop() override;

  void wake() noexcept override;
  std::size_t turn(Wait wait) noexcept;
  TimePoint start_turn() noexcept {
    ++turn_number_;
    last_turn_ = std::exchange(now_, Clock::now());
    return now_;
  }
  std::size_t poll_links(Wait wait, bool slept, std::size_t work) noexcept;
  void end_turn() noexcept;
  void run_turn_end_jobs() noexcept;
  static TimePoint last_tick() noexcept;
  void check_if_overdue() noexcept;
  bool prepare_to_spin(const Poller& poller) noexcept;
  std::size_t poll_descriptors(bool block) noexcept;
  std::size_t poll_active(int rounds) noexcept;
  std::size_t run_user_code() noexcept;
  void park_quiet() noexcept;
  void set_alarm() noexcept;

  void lend() noexcept;
  [[nodiscard]] bool needs_own_thread() const noexcept;
  bool borrow() noexcept override;
  void give_back() noexcept override;

  Log log_;
  IdleMode idle_mode_;
  Nanoseconds spin_time_;
  Fd epoll_;
  Fd wake_fd_;
  Fd timer_fd_;

  List<Poller> active_;
  List<Job> turn_end_;
  List<Job> next_turn_;
  std::span<epoll_event> undispatched_;
  std::size_t extra_work_ = 0;
  std::uint64_t turn_number_ = 0;
  int spins_left_ = 0;

  TimePoint last_turn_;
  TimePoint last_overdue_;
  TimePoint last_work_;
  TimePoint next_descriptor_check_;
  TimePoint next_parking_;
  TimePoint socket_traffic_until_;
  TimePoint alarm_at_ = TimePoint::max();
  bool last_turn_worked_ = false;
  bool next_turn_urgent_ = false;
  bool gives_way_ = false;
  bool exported_ = false;
  bool stopping_ = false;
  std::atomic<bool> sleeping_{false};
  Function<void()> on_finish_;

  bool lends_ = false;
  Ref<OperationBase> wait_to_lend_for_;
  Loan loan_;
};

}  // namespace ferry::detail
