#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "actors/caf/compat.hpp"
#include "core/config/settings.hpp"
#include "ferry/detail/timer.hpp"

namespace ferry::detail {

/// Bounds the memory of answers that wait to be sent to a slow client. An answer cannot be refused,
/// so this counts the answers that are queued or still expected, and tells `Deliveries` when to
/// hold back the requests that would cause more. docs/remote-actors.md has the rules.
class AnswerBacklog {
 public:
  using Actor = const caf::actor_control_block*;

  /// `of_node` is the sum for all the routes of a node.
  AnswerBacklog(const Settings& settings, std::atomic<std::uint64_t>& of_node) noexcept
      : limit_(settings.send_queue_bytes),
        node_limit_(settings.worker_receive_budget / 2),
        of_node_(of_node) {}

  // Any thread.

  /// Call it for every answer, even one that is sent at once.
  void on_answer(std::uint64_t cost) noexcept;

  /// Call these when an answer has to wait, and when it has left.
  void add(Actor requester, Actor answerer, std::uint64_t cost);
  void remove(Actor requester, Actor answerer, std::uint64_t cost);
  [[nodiscard]] bool has_any_for(Actor requester) const;

  // For the route's thread.

  /// Whether `requester`'s requests to `target` have to wait. A few large answers do not stop the
  /// requester's requests to other actors, and a few stuck requesters do not stop the others.
  [[nodiscard]] bool is_full_for(Actor requester, Actor target) const;

  /// How many requests may be unanswered, supposing that each answer is as large as the largest
  /// recent one.
  [[nodiscard]] std::uint64_t requests_allowed() const noexcept;

  void on_request_delivered() noexcept { due_ = std::max<std::uint64_t>(due_, answered_) + 1; }

  /// Whether too many requests are unanswered. This includes requests that an actor has delegated
  /// or promised to answer later, so the limit applies only while answers are large.
  [[nodiscard]] bool expects_too_many() const noexcept;

  /// Call it while `expects_too_many` is holding a request back. If no answer comes for a while,
  /// the actors may need more requests before they can answer any, so this doubles the limit.
  void on_request_kept_back(TimePoint now) noexcept;

  /// Halves the largest recent size. Call it periodically, so that one large answer does not count
  /// for ever.
  void age() noexcept { largest_ = (largest_ + 1) / 2; }

 private:
  struct Waiting {
    std::uint64_t cost = 0;
    std::multiset<Actor> answerers;  ///< One for each answer.
  };

  [[nodiscard]] bool node_is_full() const noexcept { return of_node_ >= node_limit_; }

  std::uint64_t limit_;
  std::uint64_t node_limit_;
  std::atomic<std::uint64_t>& of_node_;
  std::atomic<std::uint64_t> total_{0};
  mutable std::mutex mutex_;
  std::unordered_map<Actor, Waiting> waiting_;  ///< By requester.

  std::atomic<std::uint64_t> largest_{0};
  std::atomic<std::uint64_t> answered_{0};
  std::uint64_t due_ = 0;  ///< What `answered_` will be when every request has its answer.

  /// The time since which `answered_` has been `answered_before_pause_`.
  std::optional<TimePoint> pause_began_;
  std::uint64_t answered_before_pause_ = 0;
  unsigned doublings_ = 0;
};

}  // namespace ferry::detail
