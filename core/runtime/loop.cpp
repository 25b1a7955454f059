#include "core/runtime/loop.hpp"

#include <sched.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>

#include "core/runtime/inbox.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using namespace std::chrono_literals;

/// How often descriptors are checked while only shared memory is carrying messages. A system call
/// in every turn would double the latency.
constexpr auto descriptor_interval = 50us;

/// Frames that come more slowly than this gain little by sharing a write.
constexpr auto longest_gap_to_gather = 50us;

/// How many times a turn's tasks may poll in vain. Timers and descriptors wait meanwhile.
constexpr int spins_per_turn = 1024;

}  // namespace

Result<void> FdWatch::watch(Loop& loop, int fd, std::uint32_t events) {
  if (loop_ != nullptr && events == events_) return {};
  epoll_event interest{.events = events, .data = {.ptr = this}};
  const int change = loop_ == nullptr ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  if (::epoll_ctl(loop.descriptor(), change, fd, &interest) != 0) {
    return os_error("cannot watch a descriptor");
  }
  loop_ = &loop;
  fd_ = fd;
  events_ = events;
  return {};
}

void FdWatch::unwatch() noexcept {
  if (loop_ == nullptr) return;
  ::epoll_ctl(loop_->descriptor(), EPOLL_CTL_DEL, fd_, nullptr);
  for (epoll_event& event : loop_->undispatched_) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
  loop_ = nullptr;
}

Result<Ref<Loop>> Loop::create(Log log, IdleMode mode, Nanoseconds spin_time) {
  constexpr std::string_view action = "cannot create an event loop";
  FERRY_TRY(Fd epoll, Fd::from(::epoll_create1(EPOLL_CLOEXEC), action));
  FERRY_TRY(Fd wake_fd, Fd::from(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), action));
  FERRY_TRY(Fd timer_fd,
            Fd::from(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), action));
  // So that a system which forbids waiting fails here.
  if (epoll_event none{}; ::epoll_wait(epoll.get(), &none, 1, 0) < 0) return os_error(action);
  for (const int fd : {wake_fd.get(), timer_fd.get()}) {
    // Edge-triggered, so that neither needs to be read.
    epoll_event interest{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
    if (::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &interest) != 0) return os_error(action);
  }
  return Ref<Loop>(*new Loop(std::move(log), mode, spin_time, std::move(epoll), std::move(wake_fd),
                             std::move(timer_fd)));
}

Loop::Loop(Log log, IdleMode mode, Nanoseconds spin_time, Fd epoll, Fd wake_fd, Fd timer_fd)
    : log_(std::move(log)),
      idle_mode_(mode),
      spin_time_(spin_time),
      epoll_(std::move(epoll)),
      wake_fd_(std::move(wake_fd)),
      timer_fd_(std::move(timer_fd)) {
  keep_from_children(*this);
}

Loop::~Loop() { stop_keeping(*this); }

void Loop::run() {
  bind_to_this_thread();
  while (!stopping_) {
    step();
    if (wait_to_lend_for_) lend();
  }
  finish();
}

void Loop::step() {
  if (wants_sleep() && prepare_to_sleep()) {
    turn(Wait::until_woken);
    return;
  }
  if (std::exchange(gives_way_, false) || (!last_turn_worked_ && now_ - last_work_ > yield_after))
    ::sched_yield();
  turn(idle_mode_ == IdleMode::blocking ? Wait::no : Wait::briefly);
}

std::size_t Loop::progress() { return turn(Wait::no); }

void Loop::finish() {
  const Ref<Loop> alive(*this);
  const auto callback = std::move(on_finish_);
  close();
  if (callback) callback();
}

bool Loop::wants_sleep() const noexcept {
  if (idle_mode_ == IdleMode::polling || last_turn_worked_) return false;
  return idle_mode_ == IdleMode::blocking || now_ - last_work_ >= spin_time_;
}

bool Loop::prepare_to_sleep() noexcept {
  if (!ready_.empty() || next_turn_urgent_) return false;
  while (Poller* poller = active_.front()) {
    if (!poller->park()) return false;
    poller->unlink();
  }
  set_alarm();
  // Sequentially consistent, like the two steps in push_inbox: one side sees the other.
  sleeping_.store(true);
  return !has_mail_.load();
}

void Loop::export_descriptor() noexcept {
  exported_ = true;
  if (!in_turn_) return_to_application();
}

void Loop::return_to_application() noexcept {
  if (exported_ && !prepare_to_sleep()) ::eventfd_write(wake_fd_.get(), 1);
}

void Loop::interrupt() noexcept {
  has_mail_.store(true);
  wake();
}

void Loop::wake() noexcept {
  if (!is_current()) loan_.end();
  if (sleeping_.load() && sleeping_.exchange(false)) ::eventfd_write(wake_fd_.get(), 1);
}

void Loop::activate(Poller& poller) noexcept {
  if (poller.linked()) return;
  poller.worked_ = true;
  active_.push_back(poller);
  if (!in_turn_) wake();
}

void Loop::in_next_turn(Job& job, bool urgent) noexcept {
  next_turn_.push_back(job);
  next_turn_urgent_ |= urgent;
  if (!in_turn_) wake();
}

std::size_t Loop::turn(Wait wait) noexcept {
  const Inside inside;
  in_turn_ = true;
  std::size_t work = 0;
  if (wait == Wait::until_woken) work += poll_descriptors(true);
  const bool slept = sleeping_.load(std::memory_order_relaxed) || exported_;
  if (slept) sleeping_.store(false, std::memory_order_relaxed);
  start_turn();

  if (has_mail_.load(std::memory_order_relaxed)) work += drain_inbox_share();
  work = poll_links(wait, slept, work);
  // After the pollers, so that a message which has arrived beats a timeout.
  if (timers_.earliest() <= now_) work += timers_.expire(now_);
  // Only the inbox jobs taken so far are released below. User code may take more, but what those
  // make ready runs in the next turn.
  const std::size_t taken = inbox().taken();
  spins_left_ = wait == Wait::briefly ? spins_per_turn : 0;
  work += run_user_code();
  spins_left_ = 0;
  if (taken > 0) inbox().release(taken);
  end_turn();

  // A turn that worked may have been long, so idleness counts from the turn after it.
  if (last_turn_worked_) last_work_ = now_;
  last_turn_worked_ = work > 0;
  in_turn_ = false;
  return work;
}

// Returns `work`, which is the turn's so far, with its own added.
std::size_t Loop::poll_links(Wait wait, bool slept, std::size_t work) noexcept {
  const bool descriptors_matter = active_.empty() || now_ < socket_traffic_until_;
  if (wait != Wait::until_woken &&
      (descriptors_matter || slept || now_ >= next_descriptor_check_)) {
    work += poll_descriptors(false);
    next_descriptor_check_ = now_ + descriptor_interval;
  }
  const bool may_spin = wait == Wait::briefly && work == 0 && !descriptors_matter;
  return work + poll_active(may_spin && next_turn_.empty() ? idle_polls : 1);
}

void Loop::run_turn_end_jobs() noexcept {
  while (Job* job = turn_end_.pop_front()) job->run();
}

bool Loop::is_soon_after(TimePoint& last_time) const noexcept {
  const TimePoint before = std::max(std::exchange(last_time, Clock::now()), now_);
  return last_time - before <= longest_gap_to_gather;
}

// The coarse clock is several times cheaper to read. It gives the time of the kernel's last tick.
TimePoint Loop::last_tick() noexcept {
  timespec coarse{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  return TimePoint(std::chrono::seconds(coarse.tv_sec) + Nanoseconds(coarse.tv_nsec));
}

void Loop::check_if_overdue() noexcept {
  const TimePoint tick = last_tick();
  if (tick <= std::max(now_, last_overdue_)) return;
  last_overdue_ = tick;
  run_turn_end_jobs();
}

void Loop::end_turn() noexcept {
  run_turn_end_jobs();
  if (now_ >= next_parking_) park_quiet();
}

bool Loop::prepare_to_spin(const Poller& poller) noexcept {
  if (spins_left_ <= 0 || active_.front() != &poller || active_.back() != &poller ||
      !next_turn_.empty() || has_more_to_run() || now_ < socket_traffic_until_)
    return false;
  run_turn_end_jobs();
  return !has_more_to_run() && !has_mail_.load(std::memory_order_relaxed);
}

std::size_t Loop::poll_descriptors(bool block) noexcept {
  std::array<epoll_event, 128> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), block ? -1 : 0);
  if (count < 0 && errno != EINTR) [[unlikely]] {
    panic("a worker cannot wait for events",
          inherited() ? "a child forked on its thread must exec or _exit" : std::strerror(errno));
  }
  if (count <= 0) return 0;
  if (block) sleeping_.store(false, std::memory_order_relaxed);
  // The timerfd may be among these, and signals only once: its timer must be seen as due.
  now_ = Clock::now();
  std::size_t work = 0;
  undispatched_ = std::span(events).first(static_cast<std::size_t>(count));
  while (!undispatched_.empty()) {
    const epoll_event event = undispatched_.front();
    undispatched_ = undispatched_.subspan(1);
    if (auto* watch = static_cast<FdWatch*>(event.data.ptr)) work += watch->on_events(event.events);
  }
  return work;
}

std::size_t Loop::poll_active(int rounds) noexcept {
  std::size_t work = 0;
  while (true) {
    for (Poller* poller = active_.front(); poller != nullptr;) {
      Poller* next = active_.after(*poller);
      if (const std::size_t done = poller->poll(); done > 0) {
        poller->worked_ = true;
        work += done;
      }
      poller = next;
    }
    if (work > 0 || --rounds == 0 || !ready_.empty() || has_mail_.load(std::memory_order_relaxed))
      return work;
    relax();
  }
}

std::size_t Loop::run_user_code() noexcept {
  std::size_t work = ready_.empty() ? 0 : run_ready();
  if (!next_turn_.empty()) {
    List<Job> jobs;
    jobs.append(next_turn_);
    next_turn_urgent_ = false;
    run_all(jobs);
    work += std::exchange(extra_work_, 0);
  }
  return work;
}

void Loop::park_quiet() noexcept {
  next_parking_ = now_ + quiet_period;
  for (Poller* poller = active_.front(); poller != nullptr;) {
    Poller* next = active_.after(*poller);
    if (!std::exchange(poller->worked_, false) && poller->park()) poller->unlink();
    poller = next;
  }
}

// If the timerfd is set earlier than needed, it is left alone: one needless turn costs less than a
// system call for each timeout.
void Loop::set_alarm() noexcept {
  if (alarm_at_ <= now_) alarm_at_ = TimePoint::max();
  if (timers_.earliest() >= alarm_at_) return;
  alarm_at_ = timers_.earliest();
  const Nanoseconds when = alarm_at_.time_since_epoch();
  const itimerspec setting{.it_interval = {}, .it_value = {when / 1s, (when % 1s).count()}};
  ::timerfd_settime(timer_fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace ferry::detail
