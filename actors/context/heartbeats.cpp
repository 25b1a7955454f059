#include "actors/context/heartbeats.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

constexpr int beats_per_timeout = 5;

/// How long a change can wait. A connection's does so only if its beats are much further apart.
constexpr std::chrono::milliseconds look_interval{5};
constexpr Nanoseconds least_interval_to_wait = 20 * look_interval;

}  // namespace

template <class F>
void Heartbeats::post(F change) {
  loop_->post([self = shared_from_this(), change = std::move(change)]() mutable {
    if (!self->loop_->stopping()) change(*self);
  });
}

void Heartbeats::post_soon(Change change) {
  std::unique_lock lock(changes_mutex_);
  waiting_changes_.push_back(std::move(change));
  if (std::exchange(will_look_, true)) return;
  lock.unlock();
  post([](Heartbeats& all) { all.make_waiting_changes(); });
}

void Heartbeats::make_waiting_changes() noexcept {
  std::unique_lock lock(changes_mutex_);
  const auto changes = std::exchange(waiting_changes_, {});
  will_look_ = !changes.empty();
  lock.unlock();
  for (const Change& change : changes) change(*this);
  if (!changes.empty()) loop_->start(next_look_, Clock::now() + look_interval);
}

Heartbeats::Subscription::Subscription(std::shared_ptr<Heartbeats> heartbeats, Hello peer,
                                       bool dialled)
    : heartbeats_(std::move(heartbeats)),
      number_(++heartbeats_->subscriptions_),
      peer_(std::move(peer)),
      dialled_(dialled) {
  if (!needs_line()) return;
  heartbeats_->post([peer = peer_, dialled](Heartbeats& all) {
    SharedLine& shared = all.line_to(peer);
    ++shared.users;
    if (dialled) ++shared.dialling_users;
  });
}

Heartbeats::Subscription::~Subscription() {
  heartbeats_->post([key = number_, peer = peer_.context, has_line = needs_line(),
                     dialled = dialled_](Heartbeats& all) {
    all.make_waiting_changes();
    all.monitors_.erase(key);
    if (!has_line) return;
    SharedLine& shared = all.lines_.at(peer);
    --shared.users;
    if (dialled) --shared.dialling_users;
    all.drop_line_if_unused(peer);
  });
}

Future<void> Heartbeats::Subscription::dial_line(HeartbeatLine::Dial dial) const {
  auto begin = [all = heartbeats_, peer = peer_, dial = std::move(dial)](Pending<void>& done) {
    if (all->loop_->stopping()) return done.finish(Error(Errc::closed, "the context has stopped"));
    all->line_to(peer).line->keep_dialled(dial, done);
  };
  return launch<Pending<void>>(*heartbeats_->loop_, std::move(begin), "dialling a heartbeat line");
}

void Heartbeats::Subscription::watch(std::shared_ptr<Heartbeat> heartbeat,
                                     Function<void()> on_silence) const {
  // The acceptor finishes the handshake first. This beat tells it that the dialler has finished
  // too.
  if (dialled_ && !needs_line() && path().sends) heartbeat->send_beat();
  const Nanoseconds interval =
      std::min(heartbeats_->timeout_, peer_.heartbeat_timeout) / beats_per_timeout;
  auto begin = [key = number_, peer = peer_.context, interval, has_line = needs_line(),
                dialled = dialled_, heartbeat = std::move(heartbeat),
                on_silence = std::move(on_silence)](Heartbeats& all) mutable {
    Monitor& monitor = all.monitors_.try_emplace(key, all).first->second;
    monitor.peer = peer;
    monitor.heartbeat = std::move(heartbeat);
    monitor.on_silence = std::move(on_silence);
    monitor.awaits_first_beat = !dialled && !has_line;
    monitor.interval = interval;
    monitor.last_tick = Clock::now();
    if (has_line) {
      monitor.line = all.lines_.at(peer).line.get();
      monitor.heard_on_line = monitor.line->times_heard();
      monitor.heartbeat->probe_with_tcp(all.timeout_);
    }
    all.schedule_tick(monitor);
  };
  if (needs_line() || interval < least_interval_to_wait) return heartbeats_->post(std::move(begin));
  heartbeats_->post_soon(std::move(begin));
}

void Heartbeats::accept_line(const Hello& peer, Fd socket) {
  post([peer, socket = std::move(socket)](Heartbeats& all) mutable {
    all.line_to(peer).line->add_accepted(std::move(socket));
  });
}

Heartbeats::SharedLine& Heartbeats::line_to(const Hello& peer) {
  SharedLine& shared = lines_[peer.context];
  if (shared.line) return shared;
  auto on_hang_up = [this, id = peer.context] {
    post([id](Heartbeats& all) { all.drop_line_if_unused(id); });
  };
  shared.line = std::make_unique<HeartbeatLine>(*loop_, peer, settings_.heartbeat_timeout,
                                                std::move(on_hang_up));
  return shared;
}

void Heartbeats::drop_line_if_unused(const ContextId& peer) {
  const auto found = lines_.find(peer);
  if (found == lines_.end() || found->second.dialling_users > 0) return;
  found->second.line->stop_dialling();
  if (found->second.users == 0 && !found->second.line->has_sockets()) lines_.erase(found);
}

void Heartbeats::stop() noexcept {
  next_look_.stop();
  monitors_.clear();
  for (auto& [peer, shared] : lines_) shared.line->stop_dialling();
  lines_.clear();
}

// Ticks fall on multiples of the interval, so that one wake-up serves all connections with the same
// interval.
void Heartbeats::schedule_tick(Monitor& monitor) noexcept {
  const TimePoint last = monitor.last_tick;
  loop_->start(monitor.next_tick,
               last + monitor.interval - last.time_since_epoch() % monitor.interval);
}

// A beat on the line shows that the peer's process is alive, but not that this connection works. So
// it does not count while the connection's own socket is retransmitting.
bool Heartbeats::has_heard(Monitor& monitor) noexcept {
  const bool on_socket = monitor.heartbeat->has_heard();
  if (monitor.line == nullptr) return on_socket;
  const std::uint64_t times = monitor.line->times_heard();
  const bool on_line = std::exchange(monitor.heard_on_line, times) != times;
  return on_socket || (on_line && !monitor.heartbeat->is_retransmitting());
}

void Heartbeats::tick(Monitor& monitor) noexcept {
  const TimePoint now = Clock::now();
  // The cap keeps time in which this process was itself suspended from counting as peer silence.
  monitor.silence += std::min<Nanoseconds>(now - monitor.last_tick, 2 * monitor.interval);
  monitor.last_tick = now;
  const InjectedFaults::Path path = faults_.path_to(monitor.peer);
  if (path.sends && monitor.line == nullptr) monitor.heartbeat->send_beat();
  const bool heard = path.receives && has_heard(monitor);
  if (heard) monitor.silence = {};
  if (heard || !path.receives) monitor.awaits_first_beat = false;
  // The dialler sends no beats until its worker has finished the handshake, so the first beat may
  // take as long as `connect_timeout`.
  const Nanoseconds limit = monitor.awaits_first_beat
                                ? std::max(settings_.heartbeat_timeout, settings_.connect_timeout)
                                : settings_.heartbeat_timeout;
  // Allow for jitter: a tick that comes slightly early must not delay detection by a whole
  // interval.
  monitor.silence + monitor.interval / 8 >= limit ? monitor.on_silence() : schedule_tick(monitor);
}

}  // namespace ferry::detail
