#include "ferry/blocking.hpp"

#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "actors/worker/state.hpp"
#include "core/diagnostics/error.hpp"
#include "core/os/thread.hpp"

namespace ferry::detail {

/// The process's threads for blocking work. Nobody joins them: work that never returns must not
/// keep a context from shutting down, or the process from exiting.
class BlockingPool : Immovable {
 public:
  static BlockingPool& instance() {
    // A forked child has none of the threads, and the mutex may be locked, so it gets a new pool.
    static BlockingPool* pool = [] {
      ::pthread_atfork(nullptr, nullptr, [] { pool = new BlockingPool(pool); });
      std::atexit([] { pool->retire(); });
      return new BlockingPool(nullptr);
    }();
    return *pool;
  }

  /// If it succeeds, the pool holds a reference to the job's operation.
  Result<void> add(BlockingJob& job) {
    const std::lock_guard lock(mutex_);
    if (retired_) return exiting_error();
    if (queued_ >= most_queued + (most_threads - busy_)) {
      return make_error(Errc::queue_full, "{} calls already wait for the {} blocking threads",
                        most_queued, most_threads);
    }
    if (queued_ + busy_ >= threads_ && threads_ < most_threads) {
      auto thread = start_thread("ferry-pool", [this] { work(); });
      if (!thread && threads_ == 0) return thread.error();
      if (thread) {
        thread->detach();
        ++threads_;
      }
    }
    job.operation_.retain();
    queue_.push_back(job);
    ++queued_;
    has_work_.notify_one();
    return {};
  }

  /// Whether the job was still queued. The pool's reference is then the caller's.
  bool withdraw(BlockingJob& job) {
    const std::lock_guard lock(mutex_);
    if (job.started_ || !job.linked()) return false;
    job.unlink();
    --queued_;
    return true;
  }

 private:
  static constexpr std::size_t most_threads = 64;
  static constexpr std::size_t most_queued = 16'384;
  static constexpr std::chrono::seconds idle_limit{1};
  static constexpr std::chrono::seconds exit_limit{2};

  explicit BlockingPool(BlockingPool* inherited) noexcept : inherited_(inherited) {}

  static Error exiting_error() { return {Errc::closed, "the process is exiting"}; }

  void work() {
    is_own_thread = true;
    std::unique_lock lock(mutex_);
    const auto is_needed = [this] { return retired_ || queued_ > 0; };
    while (has_work_.wait_for(lock, idle_limit, is_needed) && !retired_) {
      BlockingJob& job = *queue_.front();
      running_.push_back(job);
      job.started_ = true;
      --queued_;
      ++busy_;
      lock.unlock();
      job.carry_out(job.stop_.get_token());
      lock.lock();
      job.unlink();
      lock.unlock();
      job.deliver();
      lock.lock();
      --busy_;
    }
    --threads_;
    thread_ended_.notify_all();
  }

  /// Gives running work a moment to stop before static objects, which it may use, are destroyed.
  void retire() {
    std::vector<std::stop_source> sources;
    std::unique_lock lock(mutex_);
    retired_ = true;
    has_work_.notify_all();
    running_.for_each([&](const BlockingJob& job) { sources.push_back(job.stop_); });
    lock.unlock();
    for (std::stop_source& source : sources) source.request_stop();
    lock.lock();
    while (BlockingJob* job = queue_.pop_front()) {
      --queued_;
      lock.unlock();
      job->skip(exiting_error());
      job->operation_.release();
      lock.lock();
    }
    thread_ended_.wait_for(lock, exit_limit,
                           [this] { return threads_ <= (is_own_thread ? 1U : 0U); });
  }

  static inline thread_local bool is_own_thread = false;

  /// The parent process's pool, so that a leak checker still finds it.
  [[maybe_unused]] BlockingPool* inherited_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable thread_ended_;
  List<BlockingJob> queue_;
  List<BlockingJob> running_;
  std::size_t queued_ = 0;
  std::size_t busy_ = 0;
  std::size_t threads_ = 0;
  bool retired_ = false;
};

namespace {

/// Asks the work to stop when its worker does. It does not fail the wait, because the task that
/// awaits the work would then go on and free what the work uses.
struct StopWithWorker final : OperationBase::Extension, Stoppable {
  explicit StopWithWorker(BlockingJob& its_job) noexcept : job(its_job) {}
  void on_executor_close() noexcept override { job.stop(worker_stopped_error()); }

  BlockingJob& job;
};

}  // namespace

void BlockingJob::submit(const Worker& worker) noexcept {
  Executor& home = operation_.executor();
  if (home.inherited()) return skip(inherited_error());
  if (Access::state(worker)->has_finished()) return skip(worker_stopped_error());
  if (const auto added = BlockingPool::instance().add(*this); !added) return skip(added.error());
  home.submit([this, operation = Ref<OperationBase>(operation_)] {
    if (operation->done()) return;
    auto link = std::make_unique<StopWithWorker>(*this);
    operation->executor().host_wait(*link);
    operation->add_extension(std::move(link));
  });
}

void BlockingJob::stop(const Error& reason) noexcept {
  if (operation_.executor().inherited()) return;
  if (BlockingPool::instance().withdraw(*this)) {
    const auto reference = Ref<OperationBase>::adopt(&operation_);
    skip(reason);
  } else {
    stop_.request_stop();
  }
}

}  // namespace ferry::detail
