#include "services/cluster/topics/distributor.hpp"

#include <algorithm>
#include <limits>

namespace ferry::detail {
namespace {

/// Events within the window wait on this member for a holding subscriber, so it is small. For
/// dropping subscribers it grows to their bounds, or a burst that fits those would be dropped.
Demand demand_of(const std::vector<std::shared_ptr<Subscriber>>& subscribers) {
  constexpr std::uint64_t window_events = 1024;
  constexpr std::uint64_t window_bytes = std::uint64_t{4} << 20;
  if (subscribers.empty()) return {};
  Demand demand{0, false, window_events, window_bytes};
  for (const auto& each : subscribers) {
    if (each->options.overflow == Overflow::hold) return {0, true, window_events, window_bytes};
    demand.events = std::max<std::uint64_t>(demand.events, each->options.max_events);
    demand.bytes = std::max<std::uint64_t>(demand.bytes, each->options.max_bytes);
  }
  return demand;
}

}  // namespace

void Subscribing::succeed() {
  unlink();
  subscriber->started = true;
  subscriber->started_at = Clock::now();
  auto on_last_handle = [kept = subscriber](Subscriber* /*same*/) {
    if (!kept->is_actor) kept->unsubscribe();
  };
  complete(Access::make<Subscription>(
      std::shared_ptr<Subscriber>(subscriber.get(), std::move(on_last_handle))));
}

void Subscribing::fail(const Error& error) noexcept {
  unlink();
  subscriber->unsubscribe();
  complete(error);
}

void Subscribing::on_abandon() noexcept {
  if (!subscriber->is_actor) on_cancel();
}

void Subscribing::on_unobserved() noexcept {
  report_unobserved(executor(), outcome().error(), "a subscribe");
}

void Distributor::add(Subscribing& call) {
  added_.push_back(call);
  waker_.wake();
}

bool Distributor::update_demand() {
  const auto ended =
      std::erase_if(subscribers_, [](const auto& each) { return each->has_ended(); });
  if (ended == 0 && added_.empty()) return false;
  added_.for_each([this](const Subscribing& call) {
    subscribers_.push_back(call.subscriber);
    call.subscriber->watch_actor();
  });
  Demand demand = demand_of(subscribers_);
  demand.version = demand_.version;
  const bool changed = demand != demand_;
  if (changed) ++demand.version;
  demand_ = demand;
  if (demand_.is_none()) absent_.clear();
  while (Subscribing* call = added_.pop_front()) {
    call->version = demand_.version;
    starting_.push_back(*call);
  }
  return changed;
}

Distributor::Source& Distributor::source_of(const caf::strong_actor_ptr& member) {
  Source& source = sources_[member.get()];
  if (source.actor) return source;
  source.actor = member;
  if (const auto progress = absent_.take(member)) {
    static_cast<Progress&>(source) = *progress;
    source.has_begun = true;
  }
  return source;
}

void Distributor::on_listed(const caf::strong_actor_ptr& member) {
  if (!demand_.is_none()) source_of(member).was_listed = true;
}

// Counts the events before `next` that have not come. A later `start` is ignored, so that this also
// counts those of a time when the publisher took this member for lost.
Distributor::Source& Distributor::hear(const caf::strong_actor_ptr& member, std::uint64_t start,
                                       std::uint64_t next) {
  Source& source = source_of(member);
  source.on_heard();
  self_.watch(source);
  if (!std::exchange(source.has_begun, true)) source.earlier = source.expected = start;
  if (next <= source.expected) return source;
  for (const auto& each : subscribers_) {
    if (each->started) each->dropped += next - source.expected;
  }
  source.expected = next;
  return source;
}

void Distributor::on_event(const caf::strong_actor_ptr& member, NumberedEvent numbered) {
  Source& source = hear(member, numbered.start, numbered.number);
  // It came late by an old connection, and has been counted as dropped.
  if (numbered.number < source.expected) return;
  source.expected = numbered.number + 1;
  auto event = std::make_shared<Event>(
      Event{std::move(numbered.message), numbered.bytes, numbered.number, ++last_serial_});
  for (const auto& each : subscribers_) each->offer(event);
  if (event->holders > 0) source.held.push_back(std::move(event));
}

void Distributor::on_position(const caf::strong_actor_ptr& member, const Position& position) {
  Source& source = hear(member, position.start, position.next);
  // The publisher has gone back to an old listing, so it needs the demand again.
  if (position.version < source.version_followed) source.version_sent = position.version;
  source.version_followed = position.version;
  source.needs_acknowledgement = true;
  source.has_left = source.has_left || position.is_last;
  count_earlier(source, Nanoseconds(position.age & std::numeric_limits<std::int64_t>::max()));
}

// A publisher that began while this member was lost has not known of its subscribers. Those that
// are older than the publisher have missed all its events so far.
void Distributor::count_earlier(Source& source, Nanoseconds age) {
  const std::uint64_t earlier = std::exchange(source.earlier, 0);
  const TimePoint began = Clock::now() - age;
  if (began <= absent_.last_overflow()) return;
  for (const auto& each : subscribers_) {
    if (each->started && each->started_at < began) each->dropped += earlier;
  }
}

// The publisher no longer counts its held events against a window, so they cannot stay.
void Distributor::on_watch_ended(const TopicActor::Arrival& arrival) {
  const auto found = sources_.find(arrival.sender.get());
  if (found == sources_.end() || found->second.watch_serial != arrival.watch_serial) return;
  Source& source = found->second;
  for (const auto& event : source.held) event->withdrawn = true;
  const bool interrupts = arrival.connection_lost && source.failures == 0 && !source.has_left;
  for (const auto& each : subscribers_) {
    each->drop_withdrawn();
    if (each->started && interrupts) ++each->interruptions;
  }
  source.held.clear();
  if (source.has_left) return source.watch.reset();
  if (!arrival.connection_lost) return static_cast<void>(sources_.erase(found));
  source.on_failure();
  source.version_sent = 0;
  source.needs_acknowledgement = true;
}

void Distributor::repeat_answers() {
  for (auto& [key, source] : sources_) {
    source.needs_acknowledgement = true;
    source.version_sent = std::min(source.version_sent, source.version_followed);
  }
}

void Distributor::acknowledge_to(Source& source) {
  while (!source.held.empty() && source.held.front()->holders == 0) source.held.pop_front();
  const std::uint64_t next = source.held.empty() ? source.expected : source.held.front()->number;
  if (next == source.acknowledged && !source.needs_acknowledgement) return;
  source.acknowledged = next;
  source.needs_acknowledgement = false;
  self_.send(source, to_message(Acknowledgement{next}));
}

// False if there is nothing more to say to the member.
bool Distributor::keep_informed(Source& source) {
  // It is kept while it is listed, or the listing would make it a source again.
  if (source.has_left) {
    if (source.watch && std::exchange(source.needs_acknowledgement, false))
      self_.send(source, to_message(Acknowledgement{source.acknowledged, true}));
    if (source.watch || is_listed_(source.actor)) return true;
    // Its listing may be yet to come.
    if (!source.was_listed && !demand_.is_none()) absent_.add(source.actor, source);
    return false;
  }
  if (demand_.is_none() && source.version_followed == demand_.version) return false;
  if (source.failures > 0 && !source.watch) {
    if (Clock::now() < source.next_try) {
      waker_.wake_at(source.next_try);
      return true;
    }
    if (!source.is_reachable() && !is_listed_(source.actor)) {
      if (source.has_begun && !demand_.is_none()) absent_.add(source.actor, source);
      return false;
    }
  }
  if (source.version_sent != demand_.version) {
    source.version_sent = demand_.version;
    self_.send(source, to_message(demand_));
  }
  acknowledge_to(source);
  return true;
}

void Distributor::advance() {
  for (auto each = sources_.begin(); each != sources_.end();)
    each = keep_informed(each->second) ? std::next(each) : sources_.erase(each);
}

void Distributor::start_subscribers(std::uint64_t listed_version, Nanoseconds patience) {
  if (starting_.empty()) return;
  std::uint64_t followed = listed_version;
  std::uint64_t unreachable = 0;
  for (const auto& [key, source] : sources_) {
    if (source.has_left) continue;
    if (source.is_reachable()) {
      followed = std::min(followed, source.version_followed);
    } else if (is_listed_(source.actor)) {
      ++unreachable;
    }
  }
  List<Subscribing> calls;
  calls.append(starting_);
  while (Subscribing* call = calls.pop_front()) {
    const bool is_listed = call->version <= listed_version;
    if (call->subscriber->has_ended()) {
      call->fail({Errc::closed, "the subscribing actor has exited"});
    } else if (call->version <= followed) {
      call->subscriber->interruptions = unreachable;
      call->succeed();
    } else if (!is_listed && Clock::now() - call->began >= patience) {
      call->fail({Errc::timed_out, "cannot subscribe: the directory does not answer"});
    } else {
      if (!is_listed) waker_.wake_at(call->began + patience);
      starting_.push_back(*call);
    }
  }
}

void Distributor::end(const Error& why) {
  starting_.append(added_);
  while (Subscribing* call = starting_.pop_front()) call->fail(why);
  for (const auto& each : std::exchange(subscribers_, {})) each->end(why);
  sources_.clear();
  absent_.clear();
}

}  // namespace ferry::detail
