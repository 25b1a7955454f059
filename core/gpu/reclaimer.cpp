#include "core/gpu/reclaimer.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>
#include <vector>

#include "core/diagnostics/error.hpp"
#include "core/gpu/holds.hpp"
#include "core/os/thread.hpp"
#include "ferry/detail/executor.hpp"
#include "ferry/device.hpp"

namespace ferry::detail::gpu {
namespace {

/// A stream that never finishes must not keep the process from exiting.
constexpr std::chrono::seconds exit_timeout{2};

/// How long held streams may put cleanups off before the next hold waits for them, and how many.
constexpr std::chrono::seconds longest_deferral{1};
constexpr std::size_t most_deferred = 65536;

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
    ++awaiting_;
    const bool is_idle = changed_.wait_for(
        lock, limit, [this] { return retired_ || (!running_ && expected_ == 0); });
    --awaiting_;
    return is_idle;
  }

  [[nodiscard]] bool is_awaited() const noexcept { return awaiting_ > 0; }

  Result<void> make_way() {
    std::unique_lock lock(mutex_);
    if (Clock::now() - deferred_since_.value_or(Clock::now()) > longest_deferral &&
        !Executor::inside_any() && !is_reclaimer) {
      if (!changed_.wait_for(lock, longest_deferral, [this] { return cleanups_.empty(); }))
        deferred_since_.reset();
    }
    if (!deferred_since_ || cleanups_.size() < most_deferred) return {};
    return make_error(Errc::refused,
                      "cannot hold a stream: {} frees wait for a moment in which none is held",
                      cleanups_.size());
  }

 private:
  void run() {
    is_reclaimer = true;
    std::unique_lock lock(mutex_);
    while (!retired_) {
      collect_due(lock);
      if (cleanups_.empty() && waiting_.empty()) break;
      only_peers_left_ =
          cleanups_.empty() && std::ranges::all_of(waiting_, &Conditional::waits_for_peer);
      if (!cleanups_.empty() && run_cleanups(lock)) continue;
      changed_.notify_all();
      changed_.wait_for(lock, std::chrono::milliseconds(only_peers_left_ ? 50 : 1));
    }
    running_ = false;
    changed_.notify_all();
  }

  // The conditions call the driver, which can block, so they run unlocked.
  void collect_due(std::unique_lock<std::mutex>& lock) {
    auto asked = std::exchange(waiting_, {});
    std::vector<Function<void()>> due;
    lock.unlock();
    std::erase_if(asked, [&due](auto& entry) {
      const bool is_due = entry.is_due();
      if (is_due) due.push_back(std::move(entry.cleanup));
      return is_due;
    });
    lock.lock();
    waiting_.splice(waiting_.begin(), asked);
    std::ranges::move(due, std::back_inserter(cleanups_));
  }

  /// Runs those that are queued now. False if a held stream is in the way.
  bool run_cleanups(std::unique_lock<std::mutex>& lock) {
    for (std::size_t left = cleanups_.size(); left > 0; --left) {
      const auto permit = Permit::request();
      if (!permit) {
        if (!deferred_since_) deferred_since_ = Clock::now();
        return false;
      }
      auto cleanup = std::move(cleanups_.front());
      cleanups_.pop_front();
      lock.unlock();
      std::exchange(cleanup, {})();
      lock.lock();
    }
    deferred_since_.reset();
    changed_.notify_all();
    return true;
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
  std::optional<TimePoint> deferred_since_;
  std::atomic<int> awaiting_{0};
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

bool is_reclaimer_awaited() { return has_reclaimer && Reclaimer::instance().is_awaited(); }

Result<void> make_way_for_cleanups() {
  return has_reclaimer ? Reclaimer::instance().make_way() : Result<void>();
}

bool await_reclaimer(Nanoseconds limit) {
  return !has_reclaimer || (!is_reclaimer && Reclaimer::instance().await(limit));
}

}  // namespace ferry::detail::gpu

ferry::Result<void> ferry::await_gpu_releases(Duration limit) {
  if (detail::gpu::await_reclaimer(limit.get())) return {};
  return Error(Errc::timed_out, "dropped GPU memory still waits for a stream or a peer");
}
