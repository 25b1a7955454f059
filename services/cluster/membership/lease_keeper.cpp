#include "services/cluster/membership/lease_keeper.hpp"

#include "services/cluster/state.hpp"

namespace ferry::detail {

bool is_permanent_failure(const Error& error) noexcept {
  const Errc code = error.code();
  return code == Errc::invalid_argument || code == Errc::unauthorized ||
         code == Errc::unsupported || code == Errc::protocol_error;
}

void LeaseKeeper::start(std::function<void(bool)> on_confirmed,
                        std::function<void(const Error&)> on_failed) {
  on_confirmed_ = std::move(on_confirmed);
  on_failed_ = std::move(on_failed);
  spawn(cluster_.loop(), &LeaseKeeper::keep, cluster_.share(this)).detach();
}

void LeaseKeeper::stop() {
  stopped_ = true;
  wake_.notify();
}

// The last tenth is left for the holder to stop in, and for clocks that run at different rates.
BootClock::Time LeaseKeeper::safe_until() const noexcept {
  Nanoseconds length = lease_.time_to_live;
  if (cluster_.mirror().directory_start()) length = std::min<Nanoseconds>(length, longest_reliance);
  return confirmed_ + length - length / 10;
}

bool LeaseKeeper::is_failing() const noexcept {
  return failing_ || BootClock::now() - confirmed_ > 2 * interval();
}

void LeaseKeeper::renew_now() {
  if (lease_.id == 0) return;
  next_call_ = Clock::now();
  wake_.notify();
}

Nanoseconds LeaseKeeper::interval() const noexcept {
  return std::min<Nanoseconds>(cluster_.options().lease.get(), longest_reliance) / 4;
}

Task<void> LeaseKeeper::keep() {
  const auto directory = cluster_.directory();
  while (!stopped_) {
    if (Clock::now() < next_call_) {
      static_cast<void>(co_await wake_.wait(cluster_.loop(), next_call_));
      continue;
    }
    next_call_ = Clock::now() + interval();
    if (lease_.id != 0) {
      renew(*directory);
      continue;
    }
    const BootClock::Time began = BootClock::now();
    const auto granted = co_await directory->grant(cluster_.options().lease.get());
    if (stopped_) break;
    if (!granted) {
      on_failure(granted.error());
      continue;
    }
    lease_ = *granted;
    confirmed_ = began;
    failing_ = false;
    on_confirmed_(true);
  }
}

// Renewals overlap, so that one which is stuck at a dead server does not hold up the next.
void LeaseKeeper::renew(Directory& directory) {
  auto conclude = [this, alive = cluster_.shared_from_this(), renewed = lease_.id,
                   began = BootClock::now()](const Result<void>& outcome) {
    if (stopped_ || renewed != lease_.id) return;
    if (outcome) {
      confirmed_ = std::max(confirmed_, began);
      failing_ = false;
      on_confirmed_(false);
    } else if (outcome.error().code() == Errc::not_found) {
      renew_now();
      lease_.id = 0;
    } else if (began > confirmed_) {
      on_failure(outcome.error());
    }
  };
  directory.renew(lease_.id).then(std::move(conclude)).detach();
}

void LeaseKeeper::on_failure(const Error& error) {
  failing_ = true;
  const TimePoint soon = Clock::now() + directory_retry_pause;
  next_call_ = lease_.id == 0 ? soon : std::min(next_call_, soon);
  wake_.notify();
  on_failed_(error);
}

}  // namespace ferry::detail
