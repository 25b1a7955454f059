#include "actors/endpoint/active/dispatcher.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {
namespace {

constexpr int messages_per_turn = 256;
constexpr std::size_t most_unordered_fetches = 16;

constexpr std::chrono::seconds stall_before_passing{1};

}  // namespace

Dispatcher::Dispatcher(EndpointState& endpoint, WorkerState& worker, SessionHost& host,
                       bool has_share) noexcept
    : endpoint_(endpoint),
      mailbox_(worker.mailbox()),
      limits_(worker.budgets(), worker.context().settings().handler_concurrency, has_share, host),
      runner_(endpoint),
      fetcher_(*this, endpoint, worker, limits_, runner_),
      actors_(endpoint, mailbox_, fetcher_, runner_),
      stall_alarm_([this] {
        stalled_ = true;
        if (lacks_room_ && !std::exchange(lack_of_room_logged_, true)) {
          endpoint_.loop().log().warn(
              "messages from {} wait for their handlers: the payloads of running handlers fill "
              "their part of receive_budget or worker_receive_budget",
              endpoint_.peer_address());
        }
        retry();
      }) {}

void Dispatcher::enqueue(Arrival& arrival) noexcept {
  endpoint_.loop().schedule(*this);
  if (arrival.lane().kind() == LaneId::Kind::actor) return actors_.enqueue(arrival);
  Lane& lane = lanes_.try_emplace(arrival.lane(), arrival.lane()).first->second;
  lane.queue.add(arrival);
  if (arrival.call() == 0) return;
  lane.last_call = std::max(lane.last_call, arrival.envelope.order);
  arrival.queued_at() = endpoint_.loop().turn_time();
}

void Dispatcher::retry() noexcept {
  if (actors_.retry() || held_up_) endpoint_.loop().schedule(*this);
}

void Dispatcher::on_task_started(const Payload& payload) {
  limits_.hold(payload);
  limits_.on_task_started(payload.lane);
}

void Dispatcher::on_task_ended(const Payload& payload) noexcept {
  limits_.release(payload);
  limits_.on_task_ended(payload.lane);
  stall_alarm_.stop();
  retry();
}

void Dispatcher::on_reply_left(std::uint64_t size) noexcept {
  limits_.on_reply_left(size);
  retry();
}

void Dispatcher::on_nested_call_started() noexcept {
  if (nested_calls_++ == 0) retry();
}

void Dispatcher::stop_waiting() noexcept {
  limits_.wait_for_room(false);
  stall_alarm_.stop();
}

void Dispatcher::on_fetched(Lane& lane) noexcept {
  if (lane.id.kind() == LaneId::Kind::actor) actors_.on_fetched(lane);
  run();
}

void Dispatcher::run() noexcept {
  Source& source = endpoint_.source();
  // Keep the endpoint alive during this call: a fetch that finishes here may be its last owner.
  const auto alive =
      !source.handlers_are_behind && endpoint_.is_open() ? nullptr : endpoint_.shared_from_this();
  if (Mailbox::has_express_calls(source, EndpointState::messages_worth_gathering))
    endpoint_.session().gather();
  mailbox_.take_express(source, [this](Parcel& parcel) { return hand_express(parcel); });
  if (source.handlers_are_behind) serve_queues();
  if (!source.handlers_are_behind) runner_.cancellable().on_queues_empty();
  if (!endpoint_.is_open() && endpoint_.upper_protocol() && !Job::linked() && actors_.empty())
    endpoint_.upper_protocol()->on_drained();
  // This must come last: dropping the spare handle may destroy the endpoint and this dispatcher.
  runner_.review_spare_handle();
}

[[gnu::always_inline]] inline bool Dispatcher::hand_express(Parcel& parcel) noexcept {
  const HandlerTable::Entry* entry = mailbox_.handlers().find(parcel.envelope.tag);
  if (entry == nullptr || entry->sees_header_first || fetcher_.allocates_for(*entry) ||
      (parcel.label && parcel.label->from_device))
    return false;
  const LaneId lane = LaneId::of(parcel.envelope.tag, parcel.label.get());
  std::optional<Payload> payload{Payload{lane}};
  if (lane.kind() == LaneId::Kind::actor) {
    actors_.note_part(parcel.envelope.tag);
  } else {
    if (!limits_.is_below_concurrency(lane) || limits_.waits_for_replies(lane)) return false;
    if (entry->handler->starts_tasks()) {
      payload = limits_.find_room(
          lane, parcel.envelope.size + (parcel.label ? parcel.label->header.size() : 0));
    }
  }
  if (!payload) return false;
  endpoint_.loop().send_if_overdue();
  runner_.run(*entry->handler, parcel, *payload);
  // A reply that waits in the inbox does not count against the limits until it has left there.
  static_cast<void>(endpoint_.loop().enter());
  return true;
}

void Dispatcher::serve_queues() noexcept {
  using Kind = LaneId::Kind;
  held_up_ = at_limit_ = lacks_room_ = false;
  bool more = false;
  for (const Kind kind : {Kind::high_priority, Kind::ordered, Kind::unordered}) more |= serve(kind);
  if (actors_.serve() || more) endpoint_.loop().schedule(*this);

  // A dump can come in the middle of the loop above, where the flags are incomplete.
  note_on_limit_ = lacks_room_
                       ? ", and others wait because the payloads fill their part of the budget"
                   : at_limit_ ? ", and others wait because of handler_concurrency"
                               : "";
  limits_.wait_for_room(held_up_);
  if (!at_limit_ && !more) stalled_ = false;
  if (!at_limit_) {
    stall_alarm_.stop();
  } else if (!stalled_ && !stall_alarm_.running()) {
    endpoint_.loop().start(stall_alarm_, Clock::now() + stall_before_passing);
  }
  if (endpoint_.is_open()) report_to_peer();
  tidy();
}

// Tells the peer whether the handlers here are blocked, and breaks a deadlock of flushes. A flush
// waits for all earlier messages, including those that the peer's handler limit keeps out. So if
// every handler on both sides waits for a flush, none can end. The peer's report may be out of
// date, so the flushes fail only after no handler has ended here for a while.
void Dispatcher::report_to_peer() noexcept {
  Session& session = endpoint_.session();
  const bool all_flush =
      at_limit_ && stalled_ && !flushes_.empty() && flushes_.size() >= limits_.tasks();
  session.report_handlers((at_limit_ && nested_calls_ > 0 ? Credit::calls_may_pass : 0) |
                          (at_limit_ && stalled_ ? Credit::all_may_pass : 0) |
                          (all_flush ? Credit::handlers_flush : 0));
  if (!all_flush || !session.peer_says(Credit::handlers_flush)) return;
  const Error cycle = make_error(
      Errc::would_deadlock,
      "the flush to {} is part of a cycle: on both sides, every handler waits for a flush of "
      "messages that the other's handler_concurrency or receive budget keeps out",
      endpoint_.peer_address());
  for (Outgoing* flush : std::exchange(flushes_, {})) session.cancel(*flush, cycle);
}

void Dispatcher::on_flush_started(Outgoing& flush) {
  flushes_.insert(&flush);
  retry();
}

// Serves the lanes of one kind. Returns true if they used their whole share of the turn, so that
// more messages may be waiting.
bool Dispatcher::serve(LaneId::Kind kind) noexcept {
  for (int count = 0; count < messages_per_turn; ++count) {
    if (step_among_depths(kind) != Step::made) return false;
  }
  return true;
}

// Whether this lane may overtake a shallower lane that is blocked at a limit. Overtaking breaks
// message order, so it needs a sign that the running handlers wait for it: a stall, or a nested
// call.
bool Dispatcher::may_pass(Lane& lane) const noexcept {
  return stalled_ || (nested_calls_ > 0 &&
                      (!lane.id.is_ordered_across_depths() || lane.order() <= lane.last_call));
}

// Advances the lane with the earliest message. If that lane is blocked at a limit, tries the
// earliest message among the deeper lanes, and so on.
Dispatcher::Step Dispatcher::step_among_depths(LaneId::Kind kind) noexcept {
  // Drain the inbox, so that a handler that another thread has set or removed takes effect now.
  static_cast<void>(endpoint_.loop().enter());
  endpoint_.loop().send_if_overdue();
  const bool ordered = kind != LaneId::Kind::unordered;
  for (std::uint64_t least_depth = 0;;) {
    Lane* first = nullptr;
    for (auto next = lanes_.lower_bound({kind, least_depth});
         next != lanes_.end() && next->first.kind() == kind; ++next) {
      Lane& lane = next->second;
      if (!lane.empty() && (first == nullptr || (ordered && lane.order() < first->order())))
        first = &lane;
    }
    if (first == nullptr) return Step::idle;
    const Step outcome = !ordered                               ? step_unordered(*first)
                         : least_depth == 0 || may_pass(*first) ? step(*first)
                                                                : Step::at_limit;
    if (outcome == Step::made || (outcome == Step::at_limit && break_cycle(*first)))
      return Step::made;
    if (outcome == Step::at_limit) held_up_ = at_limit_ = true;
    if (ordered && outcome == Step::idle) return outcome;
    least_depth = first->id.key() + 1;
  }
}

Dispatcher::Step Dispatcher::step(Lane& lane) noexcept {
  if (limits_.waits_for_replies(lane.id)) {
    held_up_ = true;
    return Step::idle;
  }
  if (!limits_.is_below_concurrency(lane.id) &&
      !(may_pass(lane) && limits_.is_deep_enough(lane.id)))
    return Step::at_limit;
  if (lane.id.kind() == LaneId::Kind::unordered) return Step::made;
  if (lane.fetches.empty()) return start(lane, *lane.queue.front());
  fetch_ahead(lane);
  if (!lane.first_is_fetched()) return Step::idle;
  fetcher_.finish(lane, lane.fetches.begin());
  return Step::made;
}

Dispatcher::Step Dispatcher::step_unordered(Lane& lane) noexcept {
  if (const Step allowed = step(lane); allowed != Step::made) return allowed;
  const auto fetched =
      std::ranges::find_if(lane.fetches, [](const Fetch& fetch) { return fetch.message.ready(); });
  if (fetched != lane.fetches.end()) {
    fetcher_.finish(lane, fetched);
    return Step::made;
  }
  Step oldest = Step::idle;
  if (Arrival* waiting = lane.passed_over.front()) oldest = start(lane, *waiting);
  Arrival* next = oldest == Step::made ? nullptr : lane.queue.front();
  if (next == nullptr) return oldest;
  if (start(lane, *next) != Step::made) lane.passed_over.add(*next);
  return Step::made;
}

// Hands a message to its handler, or begins to fetch it.
Dispatcher::Step Dispatcher::start(Lane& lane, Arrival& arrival) noexcept {
  const HandlerTable::Entry* entry = mailbox_.handlers().find(arrival.envelope.tag);
  if (entry == nullptr) {
    arrival.call() != 0 ? refuse(arrival, no_handler_for(arrival.envelope.tag))
                        : mailbox_.leave_to_receives(arrival);
    return Step::made;
  }
  const bool fetches = fetcher_.is_needed(arrival, *entry);
  if (fetches && lane.fetches.size() == most_unordered_fetches) return Step::idle;
  const auto payload = find_room(lane, arrival, *entry);
  lacks_room_ |= !payload;
  if (!payload) return Step::at_limit;
  if (fetches) {
    fetcher_.start(lane, arrival, *entry, *payload);
  } else if (entry->sees_header_first) {
    ActiveProbe probe = fetcher_.probe_of(arrival);
    runner_.run(*entry->handler, probe, *payload);
  } else {
    Parcel parcel = Mailbox::take(arrival);
    runner_.run(*entry->handler, parcel, *payload);
  }
  return Step::made;
}

// Finds room in the limits for a message, or returns nothing. The payload is not counted if its
// memory is the application's: if it comes from an allocator, or if the handler takes a probe and
// receives the payload itself.
std::optional<Dispatcher::Payload> Dispatcher::find_room(
    const Lane& lane, const Arrival& arrival, const HandlerTable::Entry& entry) const noexcept {
  const bool lasts = entry.handler->starts_tasks();
  if (!lasts && !fetcher_.is_needed(arrival, entry)) return Payload{lane.id};
  const bool own_memory = entry.sees_header_first || fetcher_.allocates_for(entry) ||
                          (arrival.from_device() && endpoint_.worker().allocators().for_gpu);
  const std::uint64_t size = arrival.header().size() + (own_memory ? 0 : arrival.envelope.size);
  auto payload = limits_.find_room(lane.id, size);
  if (!payload && !lasts && lane.fetches.size() < Lane::most_fetches)
    payload = HandlerLimits::past_the_limit(lane.id, size);
  return payload;
}

// Fails a blocked call at the maximum nesting depth with `would_deadlock`. No deeper message can
// arrive to unblock this lane's handlers. Returns true if a call was failed.
bool Dispatcher::break_cycle(Lane& lane) noexcept {
  if (lane.id.key() != Routing::deepest || nested_calls_ == 0 || !limits_.has_tasks(lane.id))
    return false;
  const Error cycle = make_error(
      Errc::would_deadlock,
      "calls are nested more than {} deep and their handlers are at handler_concurrency or the "
      "receive budget, so they probably call each other in a cycle",
      Routing::deepest);
  Arrival* arrival = lane.passed_over.empty() ? lane.queue.front() : lane.passed_over.front();
  if (!lane.fetches.empty()) {
    const Fetch& first = lane.fetches.front();
    if (!first.call || !first.message.ready()) return false;
    fetcher_.finish(lane, lane.fetches.begin(), &cycle);
  } else if (arrival->call() != 0) {
    refuse(*arrival, cycle);
  } else {
    return false;
  }
  return true;
}

void Dispatcher::refuse(Arrival& arrival, const Error& reason) noexcept {
  const auto call = runner_.call_of(arrival);
  const Tag id = arrival.envelope.tag;
  Mailbox::drop(arrival, reason);
  runner_.conclude(reason, id, call.get());
}

void Dispatcher::tidy() noexcept {
  bool behind = !actors_.empty();
  for (auto next = lanes_.begin(); next != lanes_.end();) {
    const bool empty = next->second.empty();
    behind |= !empty;
    next = empty && next->first.key() != 0 ? lanes_.erase(next) : std::next(next);
  }
  endpoint_.source().handlers_are_behind = behind;
}

void Dispatcher::fetch_ahead(Lane& lane) noexcept {
  const HandlerTable::Entry* entry = fetcher_.to_fetch_ahead(lane);
  if (entry == nullptr) return;
  Arrival& next = *lane.queue.front();
  if (const auto payload = find_room(lane, next, *entry))
    fetcher_.start(lane, next, *entry, *payload);
}

}  // namespace ferry::detail
