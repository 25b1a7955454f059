#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "services/remote/packet.hpp"
#include "services/remote/request_set.hpp"

namespace ferry::detail {

class Route;

/// The routes by which one remote actor's requests came, so that each answer goes back the same
/// way. Requests that came by its proxy's own direct route are left out. Any thread.
class AnswerRoutes {
 public:
  void add(caf::message_id request, const std::shared_ptr<Route>& route);
  /// Null if the request was left out, or its route has gone.
  std::shared_ptr<Route> take(caf::message_id response) {
    return has_any_ ? take_listed(response) : nullptr;
  }

  /// Records that `onward` has relayed requests of this actor, so that `abandon` can tell it.
  void note_relayed_by(const std::shared_ptr<Route>& onward);

  /// Forgets requests that `requester`, which is this actor, no longer waits for.
  void abandon(const ActorKey& requester, RequestSet::Block numbers);

 private:
  std::shared_ptr<Route> take_listed(caf::message_id response);

  std::atomic<bool> has_any_{false};
  std::mutex mutex_;
  std::map<std::weak_ptr<Route>, RequestSet, std::owner_less<>> requests_;
  std::set<std::weak_ptr<Route>, std::owner_less<>> relayed_by_;
};

}  // namespace ferry::detail
