#include "core/gpu/janitor.hpp"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "core/thread.hpp"

namespace ferry::detail::gpu {
namespace {

/// A stream that never finishes must not keep the process from exiting.
constexpr std::chrono::seconds patience_at_exit{2};

thread_local bool is_janitor = false;

class Janitor {
 public:
  // Made after the driver has started, so its exit handler runs before the driver's.
  static Janitor& instance() {
    static auto* const janitor = [] {
      std::atexit([] { instance().retire(); });
      return new Janitor;
    }();
    return *janitor;
  }

  void add(Function<void()> chore) {
    const std::lock_guard lock(mutex_);
    chores_.push_back(std::move(chore));
    ++given_;
    start();
  }

  void await() {
    std::unique_lock lock(mutex_);
    start();
    changed_.wait(lock, [this, goal = given_] { return done_ >= goal || !running_; });
  }

 private:
  // Without a thread, the chores wait for the next call.
  void start() {
    if (running_ || retired_ || chores_.empty()) return;
    auto thread = start_thread("ferry-gpu", [this] { run(); });
    running_ = thread.ok();
    if (thread) thread->detach();
  }

  void run() {
    is_janitor = true;
    std::unique_lock lock(mutex_);
    while (!chores_.empty() && !retired_) {
      Function<void()> chore = std::move(chores_.front());
      chores_.pop_front();
      lock.unlock();
      std::exchange(chore, {})();
      lock.lock();
      ++done_;
      changed_.notify_all();
    }
    running_ = false;
    changed_.notify_all();
  }

  void retire() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience_at_exit, [this] { return !running_; });
    retired_ = true;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Function<void()>> chores_;
  std::uint64_t given_ = 0;
  std::uint64_t done_ = 0;
  bool running_ = false;
  bool retired_ = false;
};

}  // namespace

void later(Function<void()> chore) { Janitor::instance().add(std::move(chore)); }

void await_chores() {
  if (!is_janitor) Janitor::instance().await();
}

}  // namespace ferry::detail::gpu
