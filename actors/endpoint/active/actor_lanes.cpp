#include "actors/endpoint/active/actor_lanes.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {
namespace {

constexpr int messages_per_turn_of_all = 256;
constexpr int messages_per_turn_of_one = 32;

}  // namespace

void ActorLanes::enqueue(Arrival& arrival) noexcept {
  HandlerLane& lane = lanes_.try_emplace(arrival.lane(), arrival.lane()).first->second;
  lane.queue.add(arrival);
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
    if (next != nullptr && has_room_for(lane, *lane.queue.front()))
      fetcher_.start(lane, *lane.queue.front(), *next, {lane.id});
    if (!lane.first_is_fetched()) return Step::idle;
    note_part(lane.fetches.front().id);
    fetcher_.finish(lane, lane.fetches.begin());
    return Step::made;
  }
  Arrival& arrival = *lane.queue.front();
  const HandlerTable::Entry* entry = mailbox_.handlers().find(arrival.envelope.tag);
  if (entry == nullptr) {
    Mailbox::drop(arrival, no_handler_for(arrival.envelope.tag));
  } else if (!fetcher_.is_needed(arrival, *entry)) {
    note_part(arrival.envelope.tag);
    Parcel parcel = Mailbox::take(arrival);
    runner_.run(*entry->handler, parcel, {lane.id});
  } else if (arrival.stage() != Arrival::Stage::announced || in_mid_message_.contains(lane.id) ||
             has_room_for(lane, arrival)) {
    fetcher_.start(lane, arrival, *entry, {lane.id});
  } else {
    endpoint_.session().credit().wait_for_room();
    return Step::at_limit;
  }
  return Step::made;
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
