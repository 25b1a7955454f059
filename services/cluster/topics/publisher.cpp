#include "services/cluster/topics/publisher.hpp"

#include <algorithm>

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

Result<void> PublishQuota::take(std::uint64_t bytes) {
  const bool has_events = events_++ < most_events_;
  const bool has_bytes = bytes_.fetch_add(bytes) < most_bytes;
  if (has_events && has_bytes) return {};
  give_back(bytes);
  const std::string limit = has_events
                                ? fmt::format("send_queue_bytes of {}", format_size(most_bytes))
                                : fmt::format("send_queue_length of {}", most_events_);
  return make_error(Errc::queue_full, "unfinished events fill the {}; await an earlier publish",
                    limit);
}

void PublishQuota::give_back(std::uint64_t bytes) noexcept {
  --events_;
  bytes_ -= bytes;
}

void Publisher::add(caf::message message, std::uint64_t bytes, Pending<void>& done) {
  if (!began_) began_ = Clock::now();
  events_.emplace_back(std::move(message), bytes).waits.push_back(done);
  waker_.wake();
}

bool Publisher::is_idle() const {
  return events_.empty() && std::ranges::all_of(targets_, [this](const auto& each) {
           return each.second.settled == next_ || !each.second.is_reachable();
         });
}

bool Publisher::has_absent_members() const {
  return !absent_.empty() ||
         std::ranges::any_of(targets_, [](const auto& each) { return each.second.failures > 0; });
}

bool Publisher::has_left() const {
  return leaves_ && std::ranges::all_of(targets_, [](const auto& each) {
           return each.second.knows_of_leave || !each.second.is_reachable();
         });
}

void Publisher::remember(const Target& target) {
  absent_.add(target.actor, {target.start, target.demand.version});
}

Publisher::Target& Publisher::follow(const caf::strong_actor_ptr& member, const Demand& demand) {
  Target& target = targets_[member.get()];
  if (!target.actor) {
    target.actor = member;
    target.start = target.settled = target.told = next_;
    if (const auto absence = absent_.take(member); absence && absence->version == demand.version)
      target.start = absence->start;
  }
  if (demand.version > target.demand.version) target.demand = demand;
  return target;
}

void Publisher::on_listed(const caf::strong_actor_ptr& member, const Demand& demand) {
  follow(member, demand);
}

void Publisher::forget_unlisted() {
  std::erase_if(targets_, [this](const auto& each) {
    const Target& target = each.second;
    if (target.watch || is_listed_(target.actor)) return false;
    remember(target);
    return true;
  });
}

void Publisher::on_demand(const caf::strong_actor_ptr& member, const Demand& demand) {
  Target& target = follow(member, demand);
  target.on_heard();
  send_position(target);
  if (target.demand.is_none()) targets_.erase(member.get());
}

void Publisher::settle(Target& target, std::uint64_t next) {
  target.settled = std::max(target.settled, next);
  while (!target.in_flight.empty() && target.in_flight.front().number < next) {
    target.bytes_in_flight -= target.in_flight.front().bytes;
    target.in_flight.pop_front();
  }
}

void Publisher::on_acknowledgement(const caf::strong_actor_ptr& member,
                                   const Acknowledgement& answer) {
  const std::uint64_t next = answer.next;
  const auto found = targets_.find(member.get());
  if (found == targets_.end() || next > next_) return;
  Target& target = found->second;
  target.on_heard();
  self_.watch(target);
  target.start = std::max(target.start, next);
  target.knows_of_leave = target.knows_of_leave || answer.is_last;
  settle(target, next);
}

void Publisher::on_watch_ended(const TopicActor::Arrival& arrival) {
  const auto found = targets_.find(arrival.sender.get());
  if (found == targets_.end() || found->second.watch_serial != arrival.watch_serial) return;
  if (!arrival.connection_lost) return static_cast<void>(targets_.erase(found));
  Target& target = found->second;
  target.on_failure();
  target.needs_position = true;
  settle(target, next_);
}

void Publisher::repeat_positions() {
  for (auto& [key, target] : targets_) target.needs_position = true;
}

// Half of send_queue_bytes keeps the events that wait for a frozen member well within what the
// connection queues for one actor.
bool Publisher::has_room(const Target& target) const noexcept {
  const std::uint64_t events = target.in_flight.size();
  return events < target.demand.events && target.bytes_in_flight < target.demand.bytes &&
         (events == 0 ||
          target.bytes_in_flight + (events * actor_message_overhead) < quota_.most_bytes / 2);
}

bool Publisher::holds(const Target& target) noexcept {
  return target.demand.holds && target.is_reachable();
}

void Publisher::send_next() {
  Unfinished& unfinished = events_[next_ - first_];
  NumberedEvent event{next_++, 0, unfinished.bytes, std::exchange(unfinished.message, {})};
  for (auto& [key, target] : targets_) {
    if (!target.is_reachable()) {
      settle(target, next_);
    } else if (has_room(target)) {
      event.start = target.start;
      target.told = next_;
      target.in_flight.push_back({event.number, event.bytes});
      target.bytes_in_flight += event.bytes;
      self_.send(target, to_message(event));
    }
  }
}

void Publisher::send_position(Target& target) {
  target.told = next_;
  target.needs_position = false;
  const Nanoseconds age = began_ ? Clock::now() - *began_ : Nanoseconds();
  self_.send(target, to_message(Position{next_, target.start, target.demand.version,
                                         static_cast<std::uint64_t>(age.count()), leaves_}));
}

// Tells a member of the events that it has missed, if no later event has. For one whose connection
// failed, that is also the next try. False if the member is given up.
bool Publisher::keep_informed(Target& target) {
  if (target.knows_of_leave) return true;
  if (target.failures > 0 && !target.watch) {
    if (Clock::now() < target.next_try) {
      waker_.wake_at(target.next_try);
      return true;
    }
    if (!target.is_reachable() && !is_listed_(target.actor)) {
      remember(target);
      return false;
    }
    send_position(target);
  } else if (target.needs_position ||
             (target.told < next_ && target.is_reachable() && has_room(target))) {
    send_position(target);
  }
  return true;
}

void Publisher::finish_first(const Result<void>& outcome) {
  quota_.give_back(events_.front().bytes);
  finish_all(events_.front().waits, outcome);
  const caf::message unsent = std::move(events_.front().message);
  events_.pop_front();
  ++first_;
}

void Publisher::send_events() {
  const auto is_full = [this](const auto& each) {
    return holds(each.second) && !has_room(each.second);
  };
  while (has_unsent() && std::ranges::none_of(targets_, is_full)) send_next();
}

void Publisher::advance() {
  std::uint64_t settled = next_;
  for (auto each = targets_.begin(); each != targets_.end();) {
    if (holds(each->second)) settled = std::min(settled, each->second.settled);
    each = keep_informed(each->second) ? std::next(each) : targets_.erase(each);
  }
  while (first_ < settled) finish_first({});
}

void Publisher::leave(const Error& why) {
  if (std::exchange(leaves_, true)) return;
  next_ = first_ + events_.size();
  for (auto& [key, target] : targets_) {
    if (target.is_reachable()) send_position(target);
  }
  while (!events_.empty()) finish_first(why);
}

void Publisher::end(const Error& why) {
  targets_.clear();
  absent_.clear();
  while (!events_.empty()) finish_first(why);
}

}  // namespace ferry::detail
