#include "services/remote/flow/deliveries.hpp"

#include "actors/caf/introspection.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// Well below the credit that a lane keeps when the budget is full, so that a batch is finished and
/// its credit returned before the lane runs out.
constexpr std::uint64_t cost_per_batch = std::uint64_t{32} << 10;
constexpr std::uint64_t requests_per_batch = 16;

constexpr std::chrono::microseconds shortest_look{100};
constexpr std::chrono::milliseconds usual_look{1};
constexpr std::chrono::milliseconds longest_look{50};
constexpr std::chrono::milliseconds longest_stall{50};

caf::message_id kind_of(caf::message_id id) {
  return caf::make_message_id(id.integer_value() & ~caf::message_id::request_id_mask);
}

/// Whether `actor` is a proxy that still has messages to pass on. For a proxy, a message counts as
/// handled only once it has left this node.
bool is_relaying(const caf::strong_actor_ptr& actor) {
  const Proxy* relay = as_proxy(actor);
  if (relay == nullptr) return false;
  const auto way = relay->current();
  return way ? way->backlog > 0 || way->route->answers.has_any_for(actor.get())
             : relay->held_cost() > 0;
}

}  // namespace

// The timer only schedules the job, because dropping a message can run the application's code,
// which a timer must not.
Deliveries::Deliveries(Route& route)
    : wake_ups(route.node->system),
      route_(route),
      next_look_([this] { route_.loop->schedule(*this); }) {}

[[gnu::always_inline]] inline Deliveries::Target& Deliveries::target_for(
    const ActorKey& key, const caf::strong_actor_ptr& actor) {
  if (recent_ != nullptr && recent_->actor == actor && recent_->key == key) [[likely]]
    return *recent_;
  return find_or_add_target(key, actor);
}

Deliveries::Target& Deliveries::find_or_add_target(const ActorKey& key,
                                                   const caf::strong_actor_ptr& actor) {
  if (!endpoint_) {
    endpoint_ = route_.share_endpoint();
    route_.loop->host_wait(*this);
  }
  Target& target = targets_[key];
  if (!target.actor) target.key = key;
  // A relay may have a new proxy under the same key.
  if (target.actor != actor) target.actor = actor;
  recent_ = &target;
  return target;
}

void Deliveries::add(const ActorKey& key, const caf::strong_actor_ptr& actor, Delivery&& delivery) {
  Target& target = target_for(key, actor);
  const Sender sender = delivery.sender.get();
  if (delivery.content ? needs_no_room(delivery.id, view_of(delivery.content))
                       : delivery.id.is_response()) {
    // The actor may handle nothing else until it gets this message. So deliver it now, behind the
    // held messages that it must not overtake.
    sender == nullptr && !delivery.id.is_response() ? release_all(target)
                                                    : release_from(target, sender);
    return put_in_mailbox(target, std::move(delivery));
  }
  if (target.held.empty() && !waits_for_answers(target, delivery) &&
      (has_room(target, delivery) || (reap(target) && has_room(target, delivery)))) [[likely]]
    return put_in_mailbox(target, std::move(delivery));
  hold(target, std::move(delivery));
}

bool Deliveries::has_room(const Target& target, const Delivery& delivery) const {
  if (target.window_used >= actor_window) return false;
  if (!delivery.id.is_request()) return true;
  if (route_.answers.expects_too_many()) return false;
  if (target.requests < target.requests_guaranteed) return true;
  const std::uint64_t allowed = route_.answers.requests_allowed();
  return requests_ < allowed && target.requests < allowed / 2;
}

// A request is not held if another lane waits for packets behind it. Those could be answers that
// the peer needs before it takes this side's answers, and then neither side would go on.
bool Deliveries::waits_for_answers(const Target& target, const Delivery& delivery) const {
  return delivery.id.is_request() &&
         route_.answers.is_full_for(delivery.sender.get(), target.actor.get()) &&
         !route_.incoming_lanes.is_awaited(delivery.lane);
}

void Deliveries::hold(Target& target, Delivery&& delivery) {
  std::list<Held>& queue = target.held[delivery.sender.get()];
  const std::uint64_t serial = ++last_serial_;
  if (queue.empty()) target.oldest_held.emplace(serial, delivery.sender.get());
  Charge charge = endpoint_->session().charge(LaneId::of_actor(delivery.lane), delivery.cost);
  queue.push_back({serial, std::move(delivery), std::move(charge)});
  ++held_count_;
  look_soon();
}

void Deliveries::deliver_oldest(Target& target, Sender sender) {
  std::list<Held>& queue = target.held.at(sender);
  Held next = std::move(queue.front());
  queue.pop_front();
  --held_count_;
  auto entry = target.oldest_held.extract(next.serial);
  if (queue.empty()) {
    target.held.erase(sender);
  } else {
    entry.key() = queue.front().serial;
    target.oldest_held.insert(std::move(entry));
  }
  put_in_mailbox(target, std::move(next.delivery));
}

void Deliveries::release_from(Target& target, Sender sender) {
  while (target.held.contains(sender)) deliver_oldest(target, sender);
}

void Deliveries::release_all(Target& target) {
  while (!target.held.empty()) deliver_oldest(target, target.oldest_held.begin()->second);
}

void Deliveries::release_from(const caf::strong_actor_ptr& sender) {
  if (held_count_ == 0) return;
  for (auto& [key, target] : targets_) release_from(target, sender.get());
}

void Deliveries::release(const ActorKey& key, const caf::strong_actor_ptr& sender) {
  const auto found = targets_.find(key);
  if (found == targets_.end()) return;
  sender ? release_from(found->second, sender.get()) : release_all(found->second);
}

void Deliveries::release_all() {
  for (auto& [key, target] : targets_) release_all(target);
}

[[gnu::always_inline]] inline Deliveries::Batch& Deliveries::batch_for(Target& target,
                                                                       const Delivery& delivery) {
  const caf::message_id kind = kind_of(delivery.id);
  if (!target.batches.empty()) {
    Batch& batch = target.batches.back();
    // CAF 0.17 compares ids by a signed subtraction, which overflows for an answer's and another.
    const bool is_same_kind = batch.kind.integer_value() == kind.integer_value();
    if (batch.lane == delivery.lane && is_same_kind && batch.cost < cost_per_batch &&
        batch.requests < requests_per_batch) [[likely]] {
      batch.charge.add(delivery.cost);
      return batch;
    }
  }
  target.batches.push_back(
      {delivery.lane, kind,
       endpoint_->session().charge(LaneId::of_actor(delivery.lane), delivery.cost)});
  return target.batches.back();
}

void Deliveries::put_in_mailbox(Target& target, Delivery&& delivery) {
  Batch& batch = batch_for(target, delivery);
  batch.cost += delivery.cost;
  ++batch.messages;
  if (!delivery.id.is_response()) target.window_used += delivery.cost;
  if (delivery.id.is_request()) {
    ++batch.requests;
    ++target.requests;
    ++requests_;
    route_.answers.on_request_delivered();
  }
  if (delivery.content) batch.last = delivery.content;
  const bool full = batch.cost >= cost_per_batch;
  look_within(full ? Nanoseconds(shortest_look) : usual_look);
  // Check again from the ready queue. A pinned actor has handled the batch by then, so the next
  // payload can reuse its memory.
  if (full) route_.loop->schedule(*this);
  auto element = element_with(std::move(delivery.sender), delivery.id, std::move(delivery.content));
  target.actor->get()->enqueue(std::move(element), is_plain(delivery.id) ? &wake_ups : nullptr);
}

// Releases the batches that the actor has handled. True if there were any.
bool Deliveries::reap(Target& target) {
  if (is_relaying(target.actor)) return false;
  std::uint64_t consumed = 0;
  const auto reaped = target.batches.remove_if([&](const Batch& batch) {
    if (batch.last && !is_last_copy(batch.last)) return false;
    if (!batch.kind.is_response()) consumed += batch.cost;
    target.requests -= batch.requests;
    requests_ -= batch.requests;
    return true;
  });
  if (reaped == 0) return false;
  target.window_used -= consumed;
  target.stalled_since.reset();
  target.unchanged_since.reset();
  if (target.requests == 0) target.requests_guaranteed = 1;
  route_.exports.on_consumed(target.key, consumed);
  return true;
}

// Calls `reap`, less often the longer the actor has handled nothing, so that many stuck actors cost
// little.
bool Deliveries::reap_if_due(Target& target, TimePoint now) {
  if (now < target.next_reap) return false;
  if (reap(target)) return true;
  if (!target.unchanged_since) target.unchanged_since = now;
  target.next_reap = now + std::min<Nanoseconds>((now - *target.unchanged_since) / 8, longest_look);
  return false;
}

// Calls `admit` for each actor. They share the limit on requests, so the one that has waited
// longest goes first.
bool Deliveries::admit_in_turn() {
  std::vector<Target*> waiting;
  for (auto& [key, target] : targets_) {
    if (!target.held.empty()) waiting.push_back(&target);
  }
  std::ranges::sort(waiting, {}, &Target::last_admitted);
  const std::uint64_t held_before = held_count_;
  for (Target* target : waiting) {
    if (admit(*target)) target->last_admitted = ++last_serial_;
  }
  return held_count_ != held_before;
}

// Delivers held messages, oldest first, as far as there is room. True if it delivered any.
bool Deliveries::admit(Target& target) {
  const std::uint64_t held_before = held_count_;
  auto next = target.oldest_held.begin();
  while (next != target.oldest_held.end()) {
    const auto [serial, sender] = *next;
    const Delivery& delivery = target.held.at(sender).front().delivery;
    if (!waits_for_answers(target, delivery)) {
      if (!has_room(target, delivery)) break;
      deliver_oldest(target, sender);
    }
    next = target.oldest_held.upper_bound(serial);
  }
  if (held_count_ != held_before || next == target.oldest_held.end() || !is_idle(target.actor)) {
    target.stalled_since.reset();
  } else if (!target.stalled_since) {
    target.stalled_since = Clock::now();
  } else if (Clock::now() - *target.stalled_since >= longest_stall) {
    // The actor is idle although it has requests, so it is skipping them, and may be waiting for
    // one that is held. Let more through.
    target.requests_guaranteed = 2 * std::max<std::uint64_t>(target.requests, 1);
    target.stalled_since.reset();
  }
  return held_count_ != held_before;
}

void Deliveries::look_soon() noexcept {
  if (held_count_ > 0) route_.loop->schedule(*this);
}

void Deliveries::look_within(Nanoseconds pause) {
  if (next_look_.running() && pause_ <= pause) [[likely]]
    return;
  pause_ = pause;
  const TimePoint when = Clock::now() + pause;
  if (!next_look_.running() || when < next_look_.when()) route_.loop->start(next_look_, when);
}

void Deliveries::run() noexcept {
  const auto alive = route_.shared_from_this();
  route_.burst.end();
  const TimePoint now = Clock::now();
  bool reaped = false;
  for (auto& [key, target] : targets_) reaped = reap_if_due(target, now) || reaped;
  if (held_count_ > 0 && route_.answers.expects_too_many())
    route_.answers.on_request_kept_back(now);
  const bool admitted = held_count_ > 0 && admit_in_turn();
  recent_ = nullptr;
  std::erase_if(targets_, [](const auto& each) {
    return each.second.batches.empty() && each.second.held.empty();
  });
  if (targets_.empty()) return rest();
  // Check again from the ready queue: a pinned actor has handled the new messages by then.
  if (admitted) look_soon();
  if (reaped || admitted) return look_within(shortest_look);
  if (!next_look_.running())
    look_within(std::clamp<Nanoseconds>(2 * pause_, shortest_look, longest_look));
}

void Deliveries::on_executor_close() noexcept {
  const auto alive = route_.shared_from_this();
  route_.burst.end();
  release_all();
  recent_ = nullptr;
  std::exchange(targets_, {});
  requests_ = 0;
  rest();
}

void Deliveries::rest() {
  next_look_.stop();
  Job::unlink();
  Stoppable::unlink();
  endpoint_.reset();
}

}  // namespace ferry::detail
