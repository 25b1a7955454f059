#include "services/remote/routing/answer_routes.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {

void AnswerRoutes::add(caf::message_id request, const std::shared_ptr<Route>& route) {
  const std::lock_guard lock(mutex_);
  if (!requests_.contains(route))
    std::erase_if(requests_, [](const auto& each) { return each.first.expired(); });
  requests_[route].insert(request_number(request));
  has_any_ = true;
}

std::shared_ptr<Route> AnswerRoutes::take_listed(caf::message_id response) {
  const std::lock_guard lock(mutex_);
  for (auto& [route, numbers] : requests_) {
    if (numbers.erase(request_number(response))) return route.lock();
  }
  return nullptr;
}

void AnswerRoutes::note_relayed_by(const std::shared_ptr<Route>& onward) {
  const std::lock_guard lock(mutex_);
  std::erase_if(relayed_by_, [](const auto& each) { return each.expired(); });
  relayed_by_.insert(onward);
}

void AnswerRoutes::abandon(const ActorKey& requester, RequestSet::Block numbers) {
  std::unique_lock lock(mutex_);
  for (auto& [route, requests] : requests_) requests.erase(numbers);
  const auto relayed_by = relayed_by_;
  lock.unlock();
  for (const auto& each : relayed_by) {
    const auto onward = each.lock();
    if (!onward) continue;
    onward->post([&requests = onward->requests, requester, numbers] {
      requests.abandon(requester, numbers);
    });
  }
}

}  // namespace ferry::detail
