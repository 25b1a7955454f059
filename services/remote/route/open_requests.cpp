#include "services/remote/route/open_requests.hpp"

#include "actors/caf/introspection.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {

void OpenRequests::add(const caf::strong_actor_ptr& requester, caf::message_id id,
                       const ActorKey& receiver) {
  const ActorKey key = route_.key_of(requester);
  Entry& entry = requesters_[key];
  if (!entry.actor) {
    entry.actor = requester;
    if (Proxy* relayed = as_proxy(requester))
      relayed->answer_routes.note_relayed_by(route_.shared_from_this());
  }
  if (entry.open.empty()) entry.unanswered_since = recent_time(*route_.loop);
  if (entry.last_receiver != receiver) entry.last_receiver = receiver;
  entry.last_number = request_number(id);
  entry.open.insert(request_number(id));
  if (id.is_urgent_message()) entry.high_priority.insert(request_number(id));
  entry.quiet_sweeps = 0;
  if (entry.open.size() >= entry.review_at) review(key, entry);
}

caf::strong_actor_ptr OpenRequests::take(const ActorKey& requester, caf::message_id id) {
  const auto found = requesters_.find(requester);
  if (found == requesters_.end() || !found->second.open.erase(request_number(id))) return nullptr;
  found->second.high_priority.erase(request_number(id));
  found->second.unanswered_since = recent_time(*route_.loop);
  return found->second.actor;
}

void OpenRequests::abandon(const ActorKey& requester, RequestSet::Block numbers) {
  const auto found = requesters_.find(requester);
  if (found == requesters_.end()) return;
  found->second.high_priority.erase(numbers);
  const RequestSet::Block erased = found->second.open.erase(numbers);
  if (erased.members != 0 && route_.has_lanes())
    route_.tell({PacketKind::abandon, {erased.members}, requester, erased.first});
}

void OpenRequests::review(const ActorKey& key, Entry& entry) {
  if (std::exchange(entry.in_review, true)) return;
  list_awaited_requests(entry.actor, [route = route_.weak_from_this(), key, given_up = entry.open](
                                         const std::vector<caf::message_id>& awaited) mutable {
    for (const caf::message_id id : awaited) given_up.erase(request_number(id));
    if (const auto alive = route.lock()) {
      alive->post([&requests = alive->requests, key, given_up = std::move(given_up)] {
        requests.on_reviewed(key, given_up);
      });
    }
  });
}

void OpenRequests::on_reviewed(const ActorKey& key, const RequestSet& given_up) {
  given_up.for_each_block([&](RequestSet::Block block) { abandon(key, block); });
  const auto found = requesters_.find(key);
  if (found == requesters_.end()) return;
  found->second.in_review = false;
  found->second.review_at = std::max(first_review, 2 * found->second.open.size());
}

void OpenRequests::sweep(bool all_that_is_left) {
  std::erase_if(requesters_, [](const auto& each) {
    return each.second.open.empty() || has_exited(each.second.actor);
  });
  if (!all_that_is_left) return;
  // Review at doubling intervals, because a review wakes the actor, which restarts its idle
  // timeout.
  for (auto& [key, entry] : requesters_) {
    if (std::has_single_bit(++entry.quiet_sweeps)) review(key, entry);
  }
}

void OpenRequests::fail_all(const caf::error& reason) {
  for (auto& [key, entry] : std::exchange(requesters_, {})) {
    entry.open.for_each_block([&reason, &requester = entry](RequestSet::Block block) {
      block.for_each([&](std::uint64_t number) {
        const auto id = caf::make_message_id(number);
        bounce(requester.actor,
               requester.high_priority.erase(number) ? id.with_high_priority()
                                                     : id.with_normal_priority(),
               reason);
      });
    });
  }
}

}  // namespace ferry::detail
