#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ferry/actor/supervisor.hpp"

// When a supervisor restarts a child, and when it gives up.

namespace ferry::detail {

/// The delay before a restart: `backoff.first`, doubled `earlier` times, up to `backoff.most`.
Nanoseconds pause_after(const Backoff& backoff, std::size_t earlier) noexcept;

/// What a budget needs to know about one child. The supervision sets all but `restarts`.
struct ChildHistory {
  TimePoint start_began;
  TimePoint last_exit;
  /// Where the latest incarnation ran. Empty while a start is under way, and after one has failed.
  std::optional<caf::node_id> node;
  std::vector<TimePoint> restarts;
};

/// How often children may be restarted, and after what pause. The limit is on causes, so the loss
/// of a node counts once however many children it takes. The pause is each child's own.
class RestartBudget {
 public:
  RestartBudget(std::size_t max_restarts, Nanoseconds period, const Backoff& backoff,
                bool first_at_once = false)
      : max_restarts_(max_restarts),
        period_(period),
        backoff_(backoff),
        first_at_once_(first_at_once) {}

  /// Gives the time at which a child that has failed with `code` is due to start again, or nothing
  /// if the budget is spent.
  std::optional<TimePoint> take(TimePoint now, ChildHistory& child, Errc code);

  /// Describes the budget, as in "5 restarts within 10 s".
  [[nodiscard]] std::string to_string() const;

 private:
  struct Cause {
    TimePoint counted;
    /// If the cause was a lost peer, the node of the child that showed it.
    std::optional<caf::node_id> loss;
  };

  [[nodiscard]] bool follows_from_counted_loss(TimePoint now, const ChildHistory& child,
                                               Errc code) const;

  std::size_t max_restarts_;
  Nanoseconds period_;
  Backoff backoff_;
  bool first_at_once_;
  std::vector<Cause> causes_;  ///< Those within the period.
};

}  // namespace ferry::detail
