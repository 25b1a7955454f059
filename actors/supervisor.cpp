#include "actors/supervisor.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/units.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {

Supervisor::Supervisor(caf::event_based_actor& self, Budget budget, Host host)
    : self_(self), budget_(budget), host_(std::move(host)) {
  detail::on_down(self_, [this](const caf::down_msg& down) { on_down(down); });
}

Result<void> Supervisor::add(ChildSpec spec) {
  if (stop_reason_)
    return make_error(Errc::closed, "cannot start {}: its supervisor is stopping", spec.name);
  Running child{std::move(spec), nullptr, {}};
  const Position position = ++last_position_;
  FERRY_TRY(start(position, child));
  children_.emplace(position, std::move(child));
  return {};
}

Result<void> Supervisor::start(Position position, Running& child) {
  FERRY_TRY(child.actor, child.spec.start());
  positions_.emplace(child.actor.id(), position);
  monitor(self_, child.actor);
  return {};
}

void Supervisor::on_down(const caf::down_msg& down) {
  const auto known = positions_.extract(down.source.id());
  if (known.empty()) return;
  auto entry = children_.extract(known.mapped());
  Running& child = entry.mapped();
  if (child.kill_at) --stopping_children_;
  if (child.spec.on_down) child.spec.on_down(down.reason);

  const bool failed = down.reason && down.reason != caf::exit_reason::user_shutdown;
  const bool wanted = child.spec.restart == Restart::permanent ||
                      (child.spec.restart == Restart::transient && failed);
  if (!stop_reason_ && wanted && restart(entry.key(), child, down.reason)) {
    children_.insert(std::move(entry));
    return;
  }
  if (child.spec.on_gone) child.spec.on_gone();
  if (stop_reason_) stop_next();
}

// A start that fails counts as another failure. False, and stopping, once the budget is spent.
bool Supervisor::restart(Position position, Running& child, const caf::error& reason) {
  Error cause = from_caf_error(reason);
  const TimePoint now = Clock::now();
  while (!restarts_.empty() && now - restarts_.front() > budget_.period) restarts_.pop_front();
  while (restarts_.size() < budget_.restarts) {
    restarts_.push_back(now);
    host_.report(fmt::format("restarting {}: {}", child.spec.name, cause.message()));
    auto started = start(position, child);
    if (started) return true;
    cause = started.error();
  }
  const Error failure =
      cause.within(fmt::format("gave up on {} after {} restarts within {}", child.spec.name,
                               budget_.restarts, format_duration(budget_.period)));
  host_.report(failure.message());
  stop_reason_ = to_caf_error(failure);
  return false;
}

void Supervisor::stop(const caf::error& reason) {
  if (stop_reason_) return;
  stop_reason_ = reason;
  stop_next();
}

void Supervisor::stop_next() {
  if (stopping_children_ > 0) return;
  if (children_.empty()) return host_.on_stopped(stop_reason_.value_or(caf::error()));
  const TimePoint now = Clock::now();
  for (auto& [position, child] : children_) {
    if (stopping_children_ > 0 && !child.spec.independent) break;
    ++stopping_children_;
    child.kill_at = now + child.spec.stop_deadline;
    caf::anon_send_exit(child.actor, caf::exit_reason::user_shutdown);
    if (!child.spec.independent) break;
  }
  on_alarm();
}

void Supervisor::on_alarm() {
  const TimePoint now = Clock::now();
  TimePoint next = TimePoint::max();
  for (auto& [position, child] : children_) {
    if (child.kill_at && *child.kill_at <= now) {
      host_.report(fmt::format("killing {}, which did not stop within {}", child.spec.name,
                               format_duration(child.spec.stop_deadline)));
      caf::anon_send_exit(child.actor, caf::exit_reason::kill);
      child.kill_at = TimePoint::max();
    }
    next = std::min(next, child.kill_at.value_or(TimePoint::max()));
  }
  if (next != TimePoint::max()) host_.set_alarm(next);
}

void Supervisor::kill_all() {
  if (!stop_reason_) stop_reason_ = caf::error(caf::exit_reason::kill);
  positions_.clear();
  const auto killed = std::exchange(children_, {});
  for (const auto& [position, child] : killed) {
    caf::anon_send_exit(child.actor, caf::exit_reason::kill);
    if (child.spec.on_gone) child.spec.on_gone();
  }
}

std::vector<Child> Supervisor::children() const {
  std::vector<Child> listing;
  listing.reserve(children_.size());
  for (const auto& [position, child] : children_) listing.push_back({child.spec.name, child.actor});
  std::ranges::reverse(listing);
  return listing;
}

}  // namespace ferry::detail
