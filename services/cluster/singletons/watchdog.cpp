#include "services/cluster/singletons/watchdog.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

#include "core/os/thread.hpp"
#include "core/runtime/inbox.hpp"

namespace ferry::detail {

Result<std::unique_ptr<Watchdog>> Watchdog::start() {
  FERRY_TRY(Fd timer,
            Fd::from(::timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC), "cannot create a timer"));
  auto watchdog = std::make_unique<Watchdog>(std::move(timer));
  FERRY_TRY(watchdog->thread_,
            start_thread("ferry-watchdog", [self = watchdog.get()] { self->run(); }));
  return watchdog;
}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    wake_at(BootClock::now());
  }
  if (thread_.joinable()) thread_.join();
}

void Watchdog::add(std::shared_ptr<Term> term) {
  const std::lock_guard lock(mutex_);
  terms_.push_back(std::move(term));
  wake_at(BootClock::now());
}

void Watchdog::run() {
  Inbox::never_hold_back_this_thread();
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    std::erase_if(terms_, [](const auto& term) { return term->check(); });
    BootClock::Time earliest = BootClock::now() + std::chrono::hours(24);
    for (const auto& term : terms_) earliest = std::min(earliest, term->deadline());
    wake_at(std::max(earliest, BootClock::now()));
    lock.unlock();
    std::uint64_t expiries = 0;
    [[maybe_unused]] const auto size = ::read(timer_.get(), &expiries, sizeof expiries);
    lock.lock();
  }
}

void Watchdog::wake_at(BootClock::Time time) const noexcept {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time.time_since_epoch());
  itimerspec setting{};
  setting.it_value = {seconds.count(), (time.time_since_epoch() - seconds).count()};
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace ferry::detail
