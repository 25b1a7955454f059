#include "actors/endpoint/active/actor_lanes.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {
namespace {

constexpr int messages_per_turn_of_all = 256;
constexpr int messages_per_turn_of_one = 32;

void on_leaving_queue(HandlerLane& lane, const Arrival& arrival) noexcept {
  while (!lane.incomplete.empty() && lane.incomplete.front() <= arrival.envelope.order)
    lane.incomplete.pop_front();
}

}  // namespace

void ActorLanes::enqueue(Arrival& arrival) noexcept {
  HandlerLane& lane = lanes_.try_emplace(arrival.lane(), arrival.lane()).first->second;
  lane.queue.add(arrival);
  if (arrival.stage() != Arrival::Stage::complete)
    lane.incomplete.push_back(arrival.envelope.order);
  ready_.push_back(lane);
}

bool ActorLanes::retry() noexcept {
  if (waiting_.empty()) return false;
  ready_.append(waiting_);
  return true;
}

bool ActorLanes::serve() noexcept {
  for (int left = messages_per_turn_of_all; left > 0 && !ready_.empty();) {
    HandlerLane& lane = *ready_.front();
    Step outcome = Step::made;
    for (int count = 0; count < messages_per_turn_of_one && outcome == Step::made; ++count, --left)
      outcome = step(lane);
    if (lane.id.key() == 0) ready_.append(waiting_);
    if (lane.empty()) {
      lanes_.erase(LaneId(lane.id));
    } else {
      (outcome == Step::made   ? ready_
       : outcome == Step::idle ? fetching_
                               : waiting_)
          .push_back(lane);
    }
  }
  return !ready_.empty();
}

ActorLanes::Step ActorLanes::step(HandlerLane& lane) noexcept {
  if (lane.empty()) return Step::idle;
  const auto control = lane.id.key() != 0 ? lanes_.find(LaneId::of_actor(0)) : lanes_.end();
  if (control != lanes_.end() && !control->second.empty() && control->second.order() < lane.order())
    return Step::at_limit;
  if (!lane.fetches.empty()) {
    const HandlerTable::Entry* next = fetcher_.to_fetch_ahead(lane);
    if (next != nullptr && !endpoint_.session().ending() && has_room_for(lane, *lane.queue.front()))
      start_fetch(lane, *next);
    if (!lane.first_is_fetched()) return Step::idle;
    finish_fetch(lane);
    return Step::made;
  }
  Arrival& arrival = *lane.queue.front();
  if (is_behind_gap(lane, arrival)) {
    Mailbox::drop(arrival, {Errc::peer_lost, "an earlier message was lost"});
    return Step::made;
  }
  const HandlerTable::Entry* entry = mailbox_.handlers().find(arrival.envelope.tag);
  if (entry == nullptr) {
    on_leaving_queue(lane, arrival);
    Mailbox::drop(arrival, no_handler_for(arrival.envelope.tag));
  } else if (!fetcher_.is_needed(arrival, *entry)) {
    note_part(arrival.envelope.tag);
    on_leaving_queue(lane, arrival);
    Parcel parcel = Mailbox::take(arrival);
    runner_.run(*entry->handler, parcel, {lane.id});
  } else if (arrival.stage() != Arrival::Stage::announced || in_mid_message_.contains(lane.id) ||
             has_room_for(lane, arrival)) {
    start_fetch(lane, *entry);
  } else {
    endpoint_.session().credit().wait_for_room();
    return Step::at_limit;
  }
  return Step::made;
}

void ActorLanes::start_fetch(HandlerLane& lane, const HandlerTable::Entry& entry) noexcept {
  Arrival& arrival = *lane.queue.front();
  on_leaving_queue(lane, arrival);
  fetcher_.start(lane, arrival, entry, {lane.id});
}

void ActorLanes::finish_fetch(HandlerLane& lane) noexcept {
  const Fetch& first = lane.fetches.front();
  note_part(first.id);
  if (lane.has_gap) return fetcher_.discard(lane, lane.fetches.begin());
  lane.has_gap = !operation_of(first.message).outcome() && endpoint_.session().ending();
  fetcher_.finish(lane, lane.fetches.begin());
}

// An actor must get a prefix of what was sent to it. Nothing behind a lost message was confirmed.
bool ActorLanes::is_behind_gap(HandlerLane& lane, const Arrival& next) const noexcept {
  if (!lane.incomplete.empty() && lane.incomplete.front() < next.envelope.order &&
      endpoint_.session().ending())
    lane.has_gap = true;
  return lane.has_gap;
}

// Tracks which lanes are in the middle of an actor message; attachments have odd ids. The parts
// received so far are freed only once the last one has arrived, so the remaining parts must be
// fetched without waiting for room in the budget.
void ActorLanes::note_part(Tag id) {
  const LaneId lane = LaneId::of_actor(id.value() >> 1);
  if (id.value() % 2 == 1) {
    in_mid_message_.insert(lane);
  } else if (!in_mid_message_.empty()) {
    in_mid_message_.erase(lane);
  }
}

bool ActorLanes::has_room_for(const HandlerLane& lane, const Arrival& arrival) const noexcept {
  return endpoint_.session().credit().may_fetch_for_charge(lane.id, arrival.envelope.size);
}

}  // namespace ferry::detail
