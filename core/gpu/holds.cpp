#include "core/gpu/holds.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <vector>

#include "core/diagnostics/error.hpp"
#include "core/os/thread.hpp"
#include "ferry/detail/executor.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::gpu {
namespace {

constexpr std::chrono::milliseconds watch_period{100};
constexpr int periods_until_deadlock = 20;
constexpr std::chrono::seconds longest_permit_wait{10};

/// A thread's watched calls.
struct CallCount {
  std::atomic<std::uint64_t> edges{0};  ///< Odd during a call.
  // For the watchdog.
  std::uint64_t seen = 0;
  int periods_unchanged = 0;
};

}  // namespace

class HoldRegistry {
 public:
  // Never destroyed: buffers in static storage may need it.
  static HoldRegistry& instance() {
    static auto* const registry = new HoldRegistry;
    return *registry;
  }

  bool add_permit() {
    const std::lock_guard lock(mutex_);
    if (!holds_.empty() || beginning_ > 0) return false;
    ++permits_;
    return true;
  }

  void remove_permit() {
    const std::lock_guard lock(mutex_);
    if (--permits_ == 0) changed_.notify_all();
  }

  Result<std::unique_ptr<Hold>> begin(std::uint32_t* words) {
    std::unique_lock lock(mutex_);
    ++beginning_;
    const bool is_free =
        changed_.wait_for(lock, longest_permit_wait, [this] { return permits_ == 0; });
    --beginning_;
    if (!is_free)
      return Error(Errc::timed_out, "cannot hold a stream: freeing GPU memory has taken 10 s");
    if (holds_.size() == Hold::most_at_once)
      return make_error(Errc::refused, "at most {} holds can exist at once", Hold::most_at_once);
    if (!is_watching_) {
      FERRY_TRY(std::thread watchdog, start_thread("ferry-holds", [this] { watch(); }));
      watchdog.detach();
      is_watching_ = true;
    }
    // A word only counts up, so it can be used again before its last stream has looked at it.
    std::uint32_t* word = free_words_.empty() ? words + holds_.size() : free_words_.back();
    if (!free_words_.empty()) free_words_.pop_back();
    auto hold = std::make_unique<Hold>(word, std::atomic_ref(*word).load() + 1);
    holds_.insert(hold.get());
    return hold;
  }

  bool release(Hold& hold) {
    const std::lock_guard lock(mutex_);
    if (holds_.erase(&hold) > 0) open(hold);
    return !hold.was_broken_;
  }

  /// It is never freed, since a thread's destructors may still make calls. The next thread gets it.
  CallCount& take_count() {
    const std::lock_guard lock(mutex_);
    if (free_counts_.empty()) return *counts_.emplace_back(std::make_unique<CallCount>());
    CallCount& count = *free_counts_.back();
    free_counts_.pop_back();
    return count;
  }

  void give_back(CallCount& count) {
    const std::lock_guard lock(mutex_);
    free_counts_.push_back(&count);
  }

 private:
  void open(const Hold& hold) {
    std::atomic_ref(*hold.word_).store(hold.value_);
    free_words_.push_back(hold.word_);
  }

  void watch() {
    std::unique_lock lock(mutex_);
    for (const auto& count : counts_) count->periods_unchanged = 0;
    while (!holds_.empty()) {
      lock.unlock();
      std::this_thread::sleep_for(watch_period);
      lock.lock();
      if (!has_stuck_call()) continue;
      for (Hold* hold : std::exchange(holds_, {})) {
        hold->was_broken_ = true;
        open(*hold);
      }
    }
    is_watching_ = false;
  }

  bool has_stuck_call() {
    bool any = false;
    for (const auto& count : counts_) {
      const std::uint64_t edges = count->edges.load(std::memory_order_relaxed);
      const bool is_same_call = std::exchange(count->seen, edges) == edges && edges % 2 == 1;
      count->periods_unchanged = is_same_call ? count->periods_unchanged + 1 : 0;
      any |= count->periods_unchanged >= periods_until_deadlock;
    }
    return any;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int permits_ = 0;
  int beginning_ = 0;
  std::set<Hold*> holds_;
  std::vector<std::uint32_t*> free_words_;
  std::vector<std::unique_ptr<CallCount>> counts_;
  std::vector<CallCount*> free_counts_;
  bool is_watching_ = false;
};

namespace {

thread_local int watched_depth = 0;

void note_edge() noexcept {
  struct Lease : Immovable {
    ~Lease() { HoldRegistry::instance().give_back(count); }
    CallCount& count = HoldRegistry::instance().take_count();
  };
  // The pointer outlives the lease, for calls from later destructors of this thread.
  thread_local CallCount* count = nullptr;
  if (count == nullptr) {
    thread_local const Lease lease;
    count = &lease.count;
  }
  count->edges.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

std::optional<Permit> Permit::request() {
  HoldRegistry& registry = HoldRegistry::instance();
  return registry.add_permit() ? std::optional(Permit(&registry)) : std::nullopt;
}

Result<std::optional<Permit>> Permit::request_to(std::string_view action) {
  auto permit = request();
  if (permit || !Executor::inside_any()) return permit;
  return make_error(Errc::refused, "a worker cannot {} while hold_stream holds a stream", action);
}

void Permit::Release::operator()(void* registry) const noexcept {
  static_cast<HoldRegistry*>(registry)->remove_permit();
}

Result<std::unique_ptr<Hold>> Hold::begin(std::uint32_t* words) {
  return HoldRegistry::instance().begin(words);
}

bool Hold::release() noexcept { return HoldRegistry::instance().release(*this); }

WatchedCall::WatchedCall() noexcept {
  if (watched_depth++ == 0) note_edge();
}

WatchedCall::~WatchedCall() {
  if (--watched_depth == 0) note_edge();
}

}  // namespace ferry::detail::gpu
