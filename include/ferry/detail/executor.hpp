#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "ferry/detail/list.hpp"
#include "ferry/detail/pool.hpp"
#include "ferry/detail/timer.hpp"

// The executor: the queues of one thread, on which operations complete and tasks run.

namespace ferry::detail {

class Fiber;
class Inbox;
class OperationBase;
class SpawnedTask;

/// Something to run later. Destroying a job takes it out of its queue.
class Job : public ListNode<Job> {
 public:
  virtual ~Job() = default;
  virtual void run() noexcept = 0;
};

/// Work that only its executor can finish, and so must end when the executor closes.
class Stoppable : public ListNode<Stoppable> {
 public:
  virtual ~Stoppable() = default;
  virtual void on_executor_close() noexcept = 0;
  [[nodiscard]] virtual const SpawnedTask* as_task() const noexcept { return nullptr; }
};

/// One thread's queues: the part of the event loop that futures and tasks need.
///
/// The inbox carries calls from other threads and CAF messages, in one order. Its jobs touch
/// mailboxes but run no user code. The ready queue runs user code, between mailbox operations.
/// A closed executor has no thread. A thread that submits a job to it then runs that job itself,
/// one thread at a time.
class Executor : Immovable {
 public:
  [[nodiscard]] bool is_current() const noexcept {
    return owner_.load(std::memory_order_relaxed) == this_thread();
  }

  /// Whether the caller is on the executor's thread, and a direct call would overtake nothing that
  /// waits in the inbox.
  [[nodiscard]] bool can_call() const noexcept {
    return is_current() && (draining_ || !has_mail_.load(std::memory_order_relaxed));
  }

  /// Like `can_call`, but on the executor's thread it first runs the inbox and returns true. The
  /// inbox's jobs can change any state, so use this only at the start of the application's sends
  /// and receives, and never in a destructor.
  [[nodiscard]] bool enter() noexcept {
    if (!is_current()) [[unlikely]] {
      return false;
    }
    if (has_mail_.load(std::memory_order_relaxed)) [[unlikely]] {
      drain_inbox();
    }
    return true;
  }

  /// Any thread. Runs `call` on the executor's thread: at once if `can_call`.
  template <class F>
  void submit(F call) {
    if (can_call()) {
      call();
    } else {
      post(std::move(call));
    }
  }

  /// Any thread. Appends `call` to the inbox. The caller must hold a reference to the executor that
  /// `call` cannot release. A thread that keeps posting to a full inbox is made to wait here, as
  /// `Inbox` describes.
  template <class F>
  void post(F call) {
    push_inbox(*new Call<F>(std::move(call)));
  }

  /// Any thread. References made on the executor's own thread cost no locked instruction.
  void retain() noexcept {
    if (counts_locally()) [[likely]] {
      ++local_references_;
    } else {
      shared_references_.fetch_add(1, std::memory_order_relaxed);
    }
  }
  void release() noexcept {
    if (counts_locally()) [[likely]] {
      --local_references_;
    } else if (shared_references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      delete this;
    }
  }

  /// Called in a child made by `fork`. From then on the executor runs nothing, and ignores what is
  /// posted.
  void mark_inherited() noexcept {
    inherited_ = true;
    owner_.store(nullptr, std::memory_order_relaxed);
  }
  [[nodiscard]] bool inherited() const noexcept { return inherited_; }

  /// Any thread. Logs a failure that has no caller to go to.
  virtual void warn(std::string_view text) noexcept = 0;

  /// Makes the calling thread the executor's for a scope, if the executor is on loan to it. The
  /// code in that scope may make direct calls, and must run no user code.
  class Borrowed : Immovable {
   public:
    explicit Borrowed(Executor& executor) noexcept
        : executor_(executor.borrow() ? &executor : nullptr) {}
    ~Borrowed() {
      if (executor_ != nullptr) executor_->give_back();
    }
    explicit operator bool() const noexcept { return executor_ != nullptr; }

   private:
    Executor* executor_;
  };

  /// Any thread. If the executor is on loan to the caller, polls it for a short while. Returns
  /// whether that has ended `operation`.
  virtual bool drive_borrowed(const OperationBase& /*operation*/) noexcept { return false; }

  /// Tells threads apart.
  static const void* this_thread() noexcept { return &nesting; }

  // The rest is for the executor's thread.

  /// Another thread sleeps until `operation` is done. It would take a loan, and its waiter may be
  /// notified early to offer one.
  virtual void on_blocked(OperationBase& /*operation*/, const void* /*thread*/) noexcept {}

  /// Appends `job` to the ready queue, unless it is there already.
  void schedule(Job& job) noexcept {
    if (job.linked()) return;
    ready_.push_back(job);
    if (!in_turn_) wake();
  }

  template <class F>
  void defer(F call) {
    schedule(*new Call<F>(std::move(call)));
  }

  /// Like `defer`, but if the ready queue is being run, `call` runs in the same pass. One pass
  /// takes only a few such calls, so a chain of them cannot starve other work.
  template <class F>
  void follow_up(F call) {
    if (follow_ups_left_ == 0) return defer(std::move(call));
    --follow_ups_left_;
    running_.push_back(*new Call<F>(std::move(call)));
  }
  /// Whether the ready queue has anything behind the job that is running.
  [[nodiscard]] bool has_more_to_run() const noexcept {
    return !running_.empty() || !ready_.empty();
  }

  void start(Timer& timer, TimePoint when) {
    timers_.start(timer, when);
    if (!in_turn_) wake();
  }

  /// These register work to be ended when the executor closes. Waits fail first, and tasks are
  /// destroyed after they have had a few turns to react.
  void host_wait(Stoppable& wait) noexcept { waits_.push_back(wait); }
  void host_task(Stoppable& task) noexcept { tasks_.push_back(task); }

  [[nodiscard]] const List<Stoppable>& tasks() const noexcept { return tasks_; }
  /// When this turn began, or else the last one.
  [[nodiscard]] TimePoint turn_time() const noexcept { return now_; }
  [[nodiscard]] bool closed() const noexcept { return closed_; }
  [[nodiscard]] bool in_turn() const noexcept { return in_turn_; }

  /// Whether some executor is running on this thread, further up the stack.
  static bool inside_any() noexcept { return nesting > 0; }

 protected:
  Executor();
  virtual ~Executor();

  /// Marks this thread as running an executor for a scope.
  struct Inside : Immovable {
    Inside() noexcept { ++nesting; }
    ~Inside() { --nesting; }
  };

  /// Any thread. Interrupts the executor's sleep, if it sleeps.
  virtual void wake() noexcept = 0;

  void bind_to_this_thread() noexcept { owner_.store(this_thread(), std::memory_order_relaxed); }

  void unbind() noexcept { owner_.store(nullptr, std::memory_order_relaxed); }

  virtual bool borrow() noexcept { return false; }
  virtual void give_back() noexcept {}

  /// While it is held, direct calls neither wait for the inbox nor run it.
  void hold_inbox(bool held) noexcept { draining_ = held; }

  /// Ends all work and gives up the thread. Until then the executor keeps itself alive.
  void close() noexcept;

  /// These return the number of jobs run. Jobs that become ready meanwhile wait for the next call.
  std::size_t drain_inbox() noexcept;
  /// Like `drain_inbox`, but it runs only one turn's share of the jobs and leaves the rest.
  std::size_t drain_inbox_share() noexcept;
  std::size_t run_ready() noexcept;
  std::size_t run_all(List<Job>& jobs) noexcept;

  [[nodiscard]] Inbox& inbox() const noexcept { return *inbox_; }

  List<Job> ready_;
  TimerQueue timers_;
  TimePoint now_;
  std::atomic<bool> has_mail_{false};
  bool in_turn_ = false;
  int steps_left_ = 0;  ///< That the running task may take before it lets other work run.

 private:
  friend Fiber;

  template <class F>
  struct Call final : Job, Pooled {
    explicit Call(F held) : call(std::move(held)) {}
    void run() noexcept override {
      call();
      delete this;
    }
    F call;
  };

  static constexpr std::int64_t open_bias = std::int64_t{1} << 62;
  static constinit FERRY_DETAIL_THREAD_LOCAL int nesting;

  [[nodiscard]] bool counts_locally() const noexcept { return is_current() && !closed_; }
  void push_inbox(Job& job) noexcept;
  std::size_t run_inbox(std::size_t most) noexcept;
  void run_until_empty() noexcept;

  std::atomic<const void*> owner_{nullptr};
  std::int64_t local_references_ = 0;
  List<Job> running_;
  int follow_ups_left_ = 0;
  bool draining_ = false;
  bool closed_ = false;
  bool inherited_ = false;
  List<Stoppable> waits_;
  List<Stoppable> tasks_;

  std::unique_ptr<Inbox> inbox_;
  std::atomic<std::int64_t> shared_references_{open_bias};
};

}  // namespace ferry::detail
