#pragma once

#include <sys/epoll.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "core/diagnostics/log.hpp"
#include "core/os/fd.hpp"
#include "ferry/config.hpp"
#include "ferry/detail/executor.hpp"
#include "ferry/detail/function.hpp"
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

  Loop(Log log, IdleMode mode, Nanoseconds spin_time, Fd epoll, Fd wake_fd, Fd timer_fd);
  ~Loop() override;

  void wake() noexcept override;
  std::size_t turn(Wait wait) noexcept;
  std::size_t poll_descriptors(bool block) noexcept;
  std::size_t poll_active(int rounds) noexcept;
  std::size_t run_user_code() noexcept;
  void park_quiet() noexcept;
  void set_alarm() noexcept;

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

  TimePoint now_;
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
};

}  // namespace ferry::detail
