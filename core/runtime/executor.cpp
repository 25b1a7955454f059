#include "ferry/detail/executor.hpp"

#include <algorithm>

#include "core/runtime/inbox.hpp"
#include "ferry/detail/join.hpp"
#include "ferry/detail/ref.hpp"

namespace ferry::detail {
namespace {

/// How many turns tasks get to react to failed awaits before they are destroyed.
constexpr int final_turns = 16;
constexpr int follow_ups_per_pass = 8;
constexpr std::size_t inbox_jobs_per_turn = 1024;

void stop_all(List<Stoppable>& list) noexcept {
  while (Stoppable* work = list.pop_front()) work->on_executor_close();
}

}  // namespace

constinit FERRY_DETAIL_THREAD_LOCAL int Executor::nesting = 0;

Executor::Executor() : inbox_(std::make_unique<Inbox>(has_mail_)) {}
Executor::~Executor() = default;

void Executor::push_inbox(Job& job) noexcept {
  if (inherited_) return;
  if (!inbox_->push(job, is_current())) return wake();
  const Ref<Executor> alive(*this);
  bind_to_this_thread();
  run_until_empty();
}

std::size_t Executor::drain_inbox() noexcept {
  return draining_ ? 0 : run_inbox(inbox_->collect());
}

// The share grows with the backlog. Otherwise two workers that post many jobs to each other in
// every turn would never catch up.
std::size_t Executor::drain_inbox_share() noexcept {
  return run_inbox(std::max(inbox_jobs_per_turn, inbox_->collect() / 4));
}

std::size_t Executor::run_inbox(std::size_t most) noexcept {
  const Inside inside;
  draining_ = true;
  std::size_t count = 0;
  for (; count < most; ++count) {
    Job* job = inbox_->take();
    if (job == nullptr) break;
    job->run();
    inbox_->count_job();
  }
  draining_ = false;
  if (inbox_->has_collected()) has_mail_.store(true, std::memory_order_relaxed);
  return count;
}

std::size_t Executor::run_all(List<Job>& jobs) noexcept {
  std::size_t count = 0;
  while (Job* job = jobs.pop_front()) {
    job->run();
    inbox_->count_job();
    ++count;
  }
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
    stop_all(waits_);
    for (int turn = 0; turn < final_turns; ++turn) run_ready();
    stop_all(tasks_);
    inbox_->release(inbox_->taken());
    if (ready_.empty() && waits_.empty() && inbox_->disown_if_empty(owner_)) return;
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
