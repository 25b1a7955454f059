#include "actors/supervision/supervision.hpp"

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail {

Supervision::Supervision(caf::event_based_actor& self, const SupervisorSpec& spec, Host host)
    : self_(self),
      strategy_(spec.strategy),
      budget_(spec.max_restarts, spec.period.get(), spec.backoff),
      host_(std::move(host)) {
  detail::on_down(self_, [this](const caf::down_msg& down) { on_down(down); });
}

Supervision::Position Supervision::insert(InternalChildSpec spec) {
  const Position position{spec.tier, ++added_};
  const std::lock_guard lock(entries_mutex_);
  const InternalChildSpec& kept = entries_[position].spec = std::move(spec);
  if (kept.key != 0) by_key_.emplace(kept.key, &kept.state);
  return position;
}

Result<void> Supervision::add(InternalChildSpec spec) {
  if (stop_reason_)
    return make_error(Errc::closed, "cannot start {}: its supervisor is stopping", spec.name);
  FERRY_TRY(const caf::actor actor, spec.start());
  on_started(insert(std::move(spec)), actor);
  return {};
}

void Supervision::add_later(InternalChildSpec spec, OnStarted on_started) {
  if (stop_reason_)
    return on_started(
        make_error(Errc::closed, "cannot start {}: its supervisor is stopping", spec.name));
  const Position position = insert(std::move(spec));
  entries_.at(position).on_first_start = std::move(on_started);
  to_start_.emplace(position, TimePoint());
  advance();
}

bool Supervision::remove(const std::string& name, std::function<void()> on_gone) {
  const auto found =
      std::ranges::find(entries_, name, [](const auto& entry) { return entry.second.spec.name; });
  if (found == entries_.end()) return false;
  found->second.removers.push_back(std::move(on_gone));
  ask_to_stop(found->first);
  advance();
  return true;
}

void Supervision::forget_unwanted() {
  for (auto next = to_start_.begin(); next != to_start_.end();) {
    const Position position = (next++)->first;
    if (const InternalChildSpec& spec = entries_.at(position).spec;
        !spec.is_wanted || spec.is_wanted())
      continue;
    to_start_.erase(position);
    forget(position);
  }
}

void Supervision::stop(const caf::error& reason) {
  if (!stop_reason_) stop_reason_ = reason;
  for (auto next = entries_.begin(); next != entries_.end();) ask_to_stop((next++)->first);
  advance();
}

void Supervision::ask_to_stop(Position position) {
  if (to_start_.erase(position) > 0) return on_stopped(position);
  if (!stopping_.contains(position)) to_stop_.insert(position);
}

void Supervision::begin_start(Position position) {
  Entry& entry = entries_.at(position);
  if (!entry.on_first_start) ++restarts_;
  entry.history.start_began = Clock::now();
  entry.history.node.reset();
  if (entry.spec.start) return on_started(position, entry.spec.start());
  ++starting_;
  const auto conclude = [this, position, alive = caf::strong_actor_ptr(self_.ctrl())](
                            const Result<caf::actor>& outcome) {
    --starting_;
    if (!entries_.contains(position))
      return outcome ? caf::anon_send_exit(*outcome, caf::exit_reason::kill) : void();
    entries_.at(position).starting = {};
    on_started(position, outcome);
    advance();
  };
  entry.starting = entry.spec.start_later().then(conclude);
}

void Supervision::on_started(Position position, const Result<caf::actor>& outcome) {
  Entry& entry = entries_.at(position);
  // The start failed after the child was asked to stop, so treat it as a stop. If the reason was a
  // sibling's restart, `on_stopped` starts the child again.
  if (!outcome && to_stop_.erase(position) + stopping_.erase(position) > 0)
    return on_stopped(position);
  const OnStarted first = std::exchange(entry.on_first_start, {});
  if (first) first(outcome ? outcome : outcome.error().within("cannot start " + entry.spec.name));
  if (outcome) {
    entry.actor = *outcome;
    entry.history.node = entry.actor.node();
    positions_.emplace(caf::actor_cast<caf::actor_control_block*>(entry.actor), position);
    monitor(self_, entry.actor);
    // The child was asked to stop while it was starting. Ask again, with a fresh deadline.
    if (stopping_.erase(position) > 0) to_stop_.insert(position);
  } else {
    first ? forget(position) : on_failure(position, outcome.error());
  }
}

void Supervision::on_down(const caf::down_msg& down) {
  const auto known = positions_.extract(caf::actor_cast<caf::actor_control_block*>(down.source));
  if (known.empty()) return;
  const Position position = known.mapped();
  Entry& entry = entries_.at(position);
  entry.actor = nullptr;
  entry.history.last_exit = Clock::now();
  if (entry.spec.on_down) entry.spec.on_down(down.reason);
  const bool failed = down.reason && down.reason != caf::exit_reason::user_shutdown;
  if (to_stop_.erase(position) + stopping_.erase(position) > 0) {
    on_stopped(position);
  } else if (entry.spec.restart == Restart::permanent ||
             (entry.spec.restart == Restart::transient && failed)) {
    on_failure(position, from_caf_error(down.reason));
  } else {
    forget(position);
  }
  advance();
}

// Called for a child that was asked to stop and is no longer running. Removes the child, or queues
// it to start again.
void Supervision::on_stopped(Position position) {
  const Entry& entry = entries_.at(position);
  const bool ran = !entry.on_first_start;
  if (stop_reason_ || !entry.removers.empty() || (ran && entry.spec.restart == Restart::temporary))
    return forget(position);
  to_start_.emplace(position, TimePoint());
}

void Supervision::on_failure(Position position, const Error& cause) {
  InternalChildSpec& spec = entries_.at(position).spec;
  if (spec.is_wanted && !spec.is_wanted()) return forget(position);
  const bool alone = spec.own_budget.has_value();
  RestartBudget& budget = spec.own_budget ? *spec.own_budget : budget_;
  const std::optional<TimePoint> due =
      budget.take(Clock::now(), entries_.at(position).history, cause.code());
  if (!due) {
    const Error failure =
        cause.within(fmt::format("gave up on {} after {}", spec.name, budget.to_string()));
    host_.report(failure.message());
    if (spec.on_given_up) spec.on_given_up(failure);
    forget(position);
    if (!alone) stop(to_caf_error(failure));
    return;
  }
  host_.report(fmt::format("restarting {}: {}", spec.name, cause.message()));
  to_start_[position] = *due;
  if (strategy_ == Strategy::one_for_one) return;
  auto next =
      strategy_ == Strategy::one_for_all ? entries_.begin() : entries_.upper_bound(position);
  while (next != entries_.end()) {
    if (const Position sibling = (next++)->first; !to_start_.contains(sibling))
      ask_to_stop(sibling);
  }
}

void Supervision::forget(Position position) {
  std::unique_lock lock(entries_mutex_);
  const auto gone = entries_.extract(position);
  lock.unlock();
  const Entry& entry = gone.mapped();
  by_key_.erase(entry.spec.key);
  if (entry.on_first_start)
    entry.on_first_start(
        make_error(Errc::closed, "{} was stopped before it started", entry.spec.name));
  if (entry.spec.on_gone) entry.spec.on_gone();
  for (const auto& remover : entry.removers) remover();
}

void Supervision::advance() {
  start_next();
  stop_next();
  kill_overdue();
  set_next_alarm();
  if (stop_reason_ && entries_.empty() && !std::exchange(finished_, true))
    host_.on_stopped(*stop_reason_);
}

void Supervision::stop_next() {
  if (!stopping_.empty()) return;
  const TimePoint now = Clock::now();
  while (!to_stop_.empty()) {
    const Position position = *to_stop_.begin();
    Entry& entry = entries_.at(position);
    if (!stopping_.empty() &&
        (!entry.spec.independent || position.first != stopping_.begin()->first.first))
      break;
    to_stop_.erase(position);
    stopping_.emplace(position, now + entry.spec.stop_deadline);
    next_kill_ = std::min(next_kill_, now + entry.spec.stop_deadline);
    // Cancel a child that is still starting, because its start may wait for something that a
    // stopping worker never provides, such as a connection.
    entry.actor ? caf::anon_send_exit(entry.actor, caf::exit_reason::user_shutdown)
                : entry.starting.cancel();
    if (!entry.spec.independent) break;
  }
}

// Starts the children that are due. Unless the strategy is `one_for_one`, they start one at a time,
// and only when none is still stopping and all are due.
void Supervision::start_next() {
  const bool in_order = strategy_ != Strategy::one_for_one;
  const auto is_due = [this](const auto& waiting) { return waiting.second <= started_up_to_; };
  while (true) {
    started_up_to_ = Clock::now();
    if (in_order && (starting_ > 0 || !to_stop_.empty() || !stopping_.empty() ||
                     !std::ranges::all_of(to_start_, is_due)))
      return;
    const auto next = std::ranges::find_if(to_start_, is_due);
    if (next == to_start_.end()) return;
    begin_start(to_start_.extract(next).key());
  }
}

// Kills the children that have passed their stop deadline.
// `next_kill_` avoids scanning the stopping children until one is overdue.
void Supervision::kill_overdue() {
  const TimePoint now = Clock::now();
  if (now >= next_kill_) {
    next_kill_ = TimePoint::max();
    for (auto& [position, kill_at] : stopping_) {
      if (Entry& entry = entries_.at(position); kill_at <= now) {
        host_.report(fmt::format("killing {}, which did not stop within {}",
                                 entry.spec.describe ? entry.spec.describe() : entry.spec.name,
                                 format_duration(entry.spec.stop_deadline)));
        if (entry.actor) caf::anon_send_exit(entry.actor, caf::exit_reason::kill);
        kill_at = TimePoint::max();
      }
      next_kill_ = std::min(next_kill_, kill_at);
    }
  }
}

// For the next stop deadline or restart.
void Supervision::set_next_alarm() {
  TimePoint next = next_kill_;
  for (const auto& [position, due] : to_start_) {
    if (due > started_up_to_) next = std::min(next, due);
  }
  if (next != TimePoint::max()) host_.set_alarm(next);
}

void Supervision::kill_all() {
  if (!stop_reason_) stop_reason_ = caf::error(caf::exit_reason::kill);
  finished_ = true;
  positions_.clear();
  to_stop_.clear();
  stopping_.clear();
  to_start_.clear();
  while (!entries_.empty()) {
    auto& [position, entry] = *entries_.rbegin();
    if (entry.actor) caf::anon_send_exit(entry.actor, caf::exit_reason::kill);
    if (entry.starting.valid()) entry.starting.cancel();
    forget(position);
  }
}

std::vector<Child> Supervision::children() const {
  std::vector<Child> listing;
  listing.reserve(entries_.size());
  for (const auto& [position, entry] : entries_) listing.push_back({entry.spec.name, entry.actor});
  return listing;
}

}  // namespace ferry::detail
