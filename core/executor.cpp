#include "ferry/detail/executor.hpp"

#include "ferry/detail/join.hpp"
#include "ferry/detail/ref.hpp"

namespace ferry::detail {
namespace {

/// How many turns tasks get to react to failed awaits before they are destroyed.
constexpr int farewell_turns = 16;
constexpr int follow_ups_per_pass = 8;

std::size_t run_all(List<Job>& jobs) noexcept {
  std::size_t count = 0;
  while (Job* job = jobs.pop_front()) {
    job->run();
    ++count;
  }
  return count;
}

void evict_all(List<Resident>& residents) noexcept {
  while (Resident* resident = residents.pop_front()) resident->evict();
}

}  // namespace

constinit FERRY_DETAIL_THREAD_LOCAL int Executor::nesting = 0;

void Executor::push_inbox(Job& job) noexcept {
  if (inherited_) return;
  std::unique_lock lock(inbox_mutex_);
  inbox_.push_back(job);
  has_mail_.store(true);
  const bool take_over = std::exchange(ownerless_, false);
  lock.unlock();
  if (!take_over) return wake();
  const Ref<Executor> alive(*this);
  bind_to_this_thread();
  run_until_empty();
}

std::size_t Executor::drain_inbox() noexcept {
  if (draining_) return 0;
  List<Job> jobs;
  {
    const std::lock_guard lock(inbox_mutex_);
    jobs.append(inbox_);
    has_mail_.store(false, std::memory_order_relaxed);
  }
  const Inside inside;
  draining_ = true;
  const std::size_t count = run_all(jobs);
  draining_ = false;
  return count;
}

std::size_t Executor::run_ready() noexcept {
  running_.append(ready_);
  follow_ups_left_ = follow_ups_per_pass;
  const std::size_t count = run_all(running_);
  follow_ups_left_ = 0;
  return count;
}

void Executor::close() noexcept {
  closed_ = true;
  shared_references_.fetch_add(local_references_ + 1 - open_bias, std::memory_order_acq_rel);
  run_until_empty();
  release();
}

void Executor::run_until_empty() noexcept {
  const Inside inside;
  in_turn_ = true;
  while (true) {
    drain_inbox();
    run_ready();
    evict_all(waits_);
    for (int turn = 0; turn < farewell_turns; ++turn) run_ready();
    evict_all(tasks_);
    const std::lock_guard lock(inbox_mutex_);
    if (inbox_.empty() && ready_.empty() && waits_.empty()) {
      owner_.store(nullptr, std::memory_order_relaxed);
      ownerless_ = true;
      return;
    }
  }
}

Executor& ownerless_executor() {
  class Ownerless final : public Executor {
   public:
    Ownerless() {
      retain();
      bind_to_this_thread();
      close();
    }
    void warn(std::string_view /*text*/) noexcept override {}
    void wake() noexcept override {}
  };
  // Never destroyed: futures in static storage may refer to it.
  static auto* const executor = new Ownerless;
  return *executor;
}

}  // namespace ferry::detail
