#pragma once

#include <unordered_map>

#include "ferry/description.hpp"
#include "services/remote/packet.hpp"
#include "services/remote/request_set.hpp"

namespace ferry::detail {

class Route;

/// The requests that have gone out by a route and have no answer yet, so that they can be failed
/// when the connection ends. For the route's thread.
///
/// CAF does not report that a request has timed out. So an actor with many requests here is asked
/// which of them it still waits for; that is a review. A blocking actor cannot be asked, so each of
/// its unanswered requests keeps one bit.
class OpenRequests {
 public:
  explicit OpenRequests(Route& route) noexcept : route_(route) {}

  void add(const caf::strong_actor_ptr& requester, caf::message_id id, const ActorKey& receiver);

  /// Removes the request that `id` answers, and gives the actor that waits for it. Null if there is
  /// none.
  caf::strong_actor_ptr take(const ActorKey& requester, caf::message_id id);

  /// Forgets requests that their sender no longer waits for, and has the peer do the same.
  void abandon(const ActorKey& requester, RequestSet::Block numbers);

  /// Forgets requesters that have exited or wait for nothing. `all_that_is_left` says that only
  /// these requests keep the connection open, in which case they are reviewed.
  void sweep(bool all_that_is_left);
  [[nodiscard]] bool empty() const noexcept { return requesters_.empty(); }
  void fail_all(const caf::error& reason);

  /// One for each actor that has open requests.
  void add_waits(std::vector<WaitInfo>& waits) const;

 private:
  static constexpr std::size_t first_review = 1024;

  struct Entry {
    caf::strong_actor_ptr actor;
    RequestSet open;
    RequestSet high_priority;  ///< Those of `open` whose answer has to have that priority.
    std::size_t review_at = first_review;
    bool in_review = false;
    std::uint64_t quiet_sweeps = 0;

    // For dumps.
    std::uint64_t last_number = 0;
    ActorKey last_receiver;
    TimePoint unanswered_since;  ///< Since the last answer, or since `open` was last empty.
  };

  void review(const ActorKey& key, Entry& entry);
  void on_reviewed(const ActorKey& key, const RequestSet& given_up);

  Route& route_;
  std::unordered_map<ActorKey, Entry, ActorKey::Hash> requesters_;
};

}  // namespace ferry::detail
