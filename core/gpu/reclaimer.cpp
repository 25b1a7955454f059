#include "core/gpu/reclaimer.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>

#include "core/os/thread.hpp"
#include "ferry/device.hpp"

namespace ferry::detail::gpu {
namespace {

/// A stream that never finishes must not keep the process from exiting.
constexpr std::chrono::seconds exit_timeout{2};

thread_local bool is_reclaimer = false;
std::atomic<bool> has_reclaimer{false};

struct Conditional {
  Function<bool()> is_due;  ///< Empty for a cleanup that is due at once.
  Function<void()> cleanup;
  bool waits_for_peer = false;
};

class Reclaimer {
 public:
  // Created after the driver has started, so that its exit handler runs before the driver's.
  static Reclaimer& instance() {
    static auto* const reclaimer = [] {
      std::atexit([] { instance().retire(); });
      has_reclaimer = true;
      return new Reclaimer;
    }();
    return *reclaimer;
  }

  void add(Conditional entry) {
    const std::lock_guard lock(mutex_);
    entry.is_due ? waiting_.push_back(std::move(entry))
                 : cleanups_.push_back(std::move(entry.cleanup));
    only_peers_left_ = false;
    changed_.notify_all();
    // If the thread cannot be started, the cleanups stay queued and the next call tries again.
    if (running_ || retired_) return;
    auto thread = start_thread("ferry-gpu", [this] { run(); });
    running_ = thread.ok();
    if (thread) thread->detach();
  }

  void expect(int more) {
    const std::lock_guard lock(mutex_);
    expected_ += more;
    changed_.notify_all();
  }

  bool await(Nanoseconds limit) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, limit,
                             [this] { return retired_ || (!running_ && expected_ == 0); });
  }

 private:
  void run() {
    is_reclaimer = true;
    std::unique_lock lock(mutex_);
    while (!retired_) {
      std::erase_if(waiting_, [this](auto& entry) {
        const bool due = entry.is_due();
        if (due) cleanups_.push_back(std::move(entry.cleanup));
        return due;
      });
      if (cleanups_.empty() && waiting_.empty()) break;
      if (cleanups_.empty()) {
        only_peers_left_ = std::ranges::all_of(waiting_, &Conditional::waits_for_peer);
        if (only_peers_left_) changed_.notify_all();
        changed_.wait_for(lock, std::chrono::milliseconds(only_peers_left_ ? 50 : 1));
        continue;
      }
      only_peers_left_ = false;
      auto batch = std::exchange(cleanups_, {});
      lock.unlock();
      for (; !batch.empty(); batch.pop_front()) batch.front()();
      lock.lock();
    }
    running_ = false;
    changed_.notify_all();
  }

  void retire() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, exit_timeout, [this] { return !running_ || only_peers_left_; });
    retired_ = true;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Function<void()>> cleanups_;
  std::list<Conditional> waiting_;
  int expected_ = 0;
  bool running_ = false;
  bool only_peers_left_ = false;
  bool retired_ = false;
};

}  // namespace

void later(Function<void()> cleanup) { Reclaimer::instance().add({{}, std::move(cleanup)}); }

void once(Function<bool()> is_due, Function<void()> cleanup) {
  Reclaimer::instance().add({std::move(is_due), std::move(cleanup)});
}

void once_peer_allows(Function<bool()> is_due, Function<void()> cleanup) {
  Reclaimer::instance().add({std::move(is_due), std::move(cleanup), true});
}

std::shared_ptr<void> expect_cleanups() {
  Reclaimer::instance().expect(1);
  return {nullptr, [](void* /*nothing*/) { Reclaimer::instance().expect(-1); }};
}

bool await_reclaimer(Nanoseconds limit) {
  return !has_reclaimer || (!is_reclaimer && Reclaimer::instance().await(limit));
}

}  // namespace ferry::detail::gpu

ferry::Result<void> ferry::await_gpu_releases(Duration limit) {
  if (detail::gpu::await_reclaimer(limit.get())) return {};
  return Error(Errc::timed_out, "dropped GPU memory still waits for a stream or a peer");
}
