#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "ferry/detail/executor.hpp"

namespace ferry::detail {

/// The jobs that threads post to an executor, in order, with back-pressure.
///
/// A job counts against the capacity until the user code that it made ready has run. A thread that
/// keeps posting to a full inbox waits for room, but only while the executor is running jobs. An
/// executor that runs none may be waiting for that very thread, so then the capacity grows and the
/// thread goes on. Therefore no wait here can be part of a deadlock.
class Inbox : Immovable {
 public:
  /// `has_mail` is kept true while there is a job to take.
  explicit Inbox(std::atomic<bool>& has_mail) noexcept : has_mail_(has_mail) {}

  /// Exempts the calling thread from waiting for room. It is for a thread that must not be delayed,
  /// and that posts only a bounded number of jobs.
  static void never_hold_back_this_thread() noexcept;

  /// Any thread. Returns true if the executor is closed and no thread is running it, in which case
  /// the caller must run it.
  [[nodiscard]] bool push(Job& job, bool from_owner) noexcept;

  // The rest is for the executor's thread.

  /// Makes all that was pushed available to `take`, and returns how many jobs that is.
  std::size_t collect() noexcept;
  Job* take() noexcept {
    Job* job = collected_.pop_front();
    if (job != nullptr) {
      --collected_count_;
      ++taken_;
    }
    return job;
  }
  [[nodiscard]] bool has_collected() const noexcept { return !collected_.empty(); }

  /// How many jobs were taken and still occupy the inbox.
  [[nodiscard]] std::size_t taken() const noexcept { return taken_; }
  /// Frees the room of `count` of those jobs.
  void release(std::size_t count) noexcept;

  /// To be called for every job that the executor runs, from any of its queues.
  void count_job() noexcept {
    jobs_run_.store(jobs_run_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  /// If no job is waiting, clears `owner` and leaves the executor to whoever pushes next.
  bool disown_if_empty(std::atomic<const void*>& owner) noexcept;

 private:
  static constexpr std::size_t usual_capacity = 8192;
  static constexpr std::size_t cache_line = 64;

  void wait_for_room(std::unique_lock<std::mutex>& lock) noexcept;

  std::atomic<bool>& has_mail_;
  List<Job> collected_;
  std::size_t collected_count_ = 0;
  std::size_t taken_ = 0;
  std::size_t released_ = 0;  ///< Not yet subtracted from `occupied_`.
  std::atomic<std::uint64_t> jobs_run_{0};

  alignas(cache_line) std::mutex mutex_;
  List<Job> pushed_;
  std::size_t pushed_count_ = 0;
  std::size_t occupied_ = 0;
  std::size_t extra_capacity_ = 0;
  bool ownerless_ = false;
  std::condition_variable room_;
};

}  // namespace ferry::detail
