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

/// The answers that a route has been given and has not sent yet, and those still to come. An answer
/// cannot be refused, so they are bounded by keeping back the requests that would lead to more.
class AnswerBacklog {
 public:
  using Actor = const caf::actor_control_block*;

  /// `of_node` is the sum for all the routes of a node.
  AnswerBacklog(const Settings& settings, std::atomic<std::uint64_t>& of_node) noexcept
      : limit_(settings.send_queue_bytes),
        node_limit_(settings.worker_receive_budget / 2),
        of_node_(of_node) {}

  // Any thread.

  /// For every answer, also one that leaves at once.
  void on_answer(std::uint64_t cost) noexcept;

  /// For one that has to wait.
  void add(Actor requester, Actor answerer, std::uint64_t cost);
  void remove(Actor requester, Actor answerer, std::uint64_t cost);
  [[nodiscard]] bool has_any_for(Actor requester) const;

  // For the route's thread.

  /// Whether requests between those two have to wait. A few large answers do not stop their
  /// requester's requests to other actors, nor do a few stuck requesters stop the others.
  [[nodiscard]] bool is_full_for(Actor requester, Actor target) const;

  /// How many requests may be under way, if each answer is as large as the largest of late.
  [[nodiscard]] std::uint64_t requests_allowed() const noexcept;

  void on_request_delivered() noexcept { due_ = std::max<std::uint64_t>(due_, answered_) + 1; }

  /// Whether too many requests have no answer yet. That also counts those that an actor has
  /// delegated or promised to answer, so it only applies where answers may be large.
  [[nodiscard]] bool expects_too_many() const noexcept;

  /// Call it while that keeps a request back. If no answer comes for a while, the actors may need
  /// more requests to answer any, and so twice as many are let through.
  void on_request_kept_back(TimePoint now) noexcept;

  /// Called now and then, so that one large answer does not count for ever.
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
