#pragma once

#include <any>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "actors/caf/compat.hpp"
#include "ferry/actor/supervisor.hpp"

namespace ferry::detail {

/// The pause after `earlier` pauses.
Nanoseconds pause_after(const Backoff& backoff, std::size_t earlier) noexcept;

/// How often children may be restarted, and after what pause.
class RestartBudget {
 public:
  RestartBudget(std::size_t max_restarts, Nanoseconds period, const Backoff& backoff,
                bool first_at_once = false)
      : max_restarts_(max_restarts),
        period_(period),
        backoff_(backoff),
        first_at_once_(first_at_once) {}

  /// Counts a restart and gives the time that it is due, or nothing if the budget is spent.
  std::optional<TimePoint> take(TimePoint now);

  /// As in "5 restarts within 10 s".
  [[nodiscard]] std::string to_string() const;

 private:
  std::size_t max_restarts_;
  Nanoseconds period_;
  Backoff backoff_;
  bool first_at_once_;
  std::vector<TimePoint> restarts_;
};

/// How to start, restart and stop one child. The public `ChildSpec` is turned into one of these.
struct InternalChildSpec {
  std::string name;
  Restart restart = Restart::temporary;
  Tier tier = Tier::own;

  /// Optional. A `std::shared_ptr` to the child's state, which the supervision keeps until the
  /// child is gone for good, and a number other than 0 by which the parent can find it.
  std::any state;
  std::uint64_t key = 0;

  /// How long it has from being asked to stop until it is killed.
  Nanoseconds stop_deadline{};

  /// Independent children of one tier that were added one after another stop together, so that a
  /// slow one does not use up the time of the others.
  bool independent = false;

  /// With a budget of its own it does not use the supervision's, and is given up alone.
  std::optional<RestartBudget> own_budget;

  /// Optional. A child that is down is forgotten, and not restarted, once this gives false.
  std::function<bool()> is_wanted;

  /// One of these is set. The second's future belongs to the supervising actor's worker.
  std::function<Result<caf::actor>()> start;
  std::function<Future<caf::actor>()> start_later;

  /// Optional. `on_down` is called for each exit, and `on_gone` after the last.
  std::function<void(const caf::error&)> on_down;
  std::function<void()> on_gone;

  /// Optional. Called before `on_gone` when a budget is spent.
  std::function<void(const Error&)> on_given_up;
};

/// Supervision on CAF monitors, for any event-based actor to embed: Ferry's own tree, and the
/// application's supervisors. It has the only list of that actor's children. Calls are for that
/// actor's thread unless they say otherwise.
class Supervision {
 public:
  struct Host {
    /// Asks for a call of `advance` at that time, in place of any earlier request.
    std::function<void(TimePoint)> set_alarm;

    /// Called once, when the last child has stopped after `stop` or a spent budget.
    std::function<void(const caf::error& reason)> on_stopped;
    std::function<void(const std::string& event)> report;
  };

  using OnStarted = std::function<void(const Result<caf::actor>&)>;

  /// The spec's children are not read.
  Supervision(caf::event_based_actor& self, const SupervisorSpec& spec, Host host);

  /// For a child with `start`. It fails once the supervision is stopping.
  Result<void> add(InternalChildSpec spec);

  /// For either kind. A child whose first start fails is not added.
  void add_later(InternalChildSpec spec, OnStarted on_started);

  /// Stops the child of that name for good, and then calls `on_gone`. False if there is none.
  bool remove(const std::string& name, std::function<void()> on_gone);

  /// Forgets the children that wait for a restart and are no longer wanted.
  void forget_unwanted();

  /// Stops the children in reverse order of `add`.
  void stop(const caf::error& reason);

  /// For a supervision that has no time left.
  void kill_all();

  void advance();

  [[nodiscard]] std::vector<Child> children() const;

  /// Any thread. The children's states that have this type, the oldest first.
  template <class State>
  [[nodiscard]] std::vector<std::shared_ptr<State>> states() const {
    std::vector<std::shared_ptr<State>> found;
    const std::lock_guard lock(entries_mutex_);
    for (const auto& [position, entry] : entries_) {
      if (const auto* state = std::any_cast<std::shared_ptr<State>>(&entry.spec.state))
        found.push_back(*state);
    }
    return found;
  }

  /// The state of the child with that key, which must have this type. Null if there is none.
  template <class State>
  [[nodiscard]] State* find(std::uint64_t key) const noexcept {
    const auto found = by_key_.find(key);
    return found != by_key_.end() ? std::any_cast<std::shared_ptr<State>>(found->second)->get()
                                  : nullptr;
  }

  /// How often it has started a child again, counting the starts that failed.
  [[nodiscard]] std::uint64_t restarts() const noexcept { return restarts_; }

 private:
  using Position = std::pair<Tier, std::uint64_t>;

  struct Entry {
    InternalChildSpec spec;
    caf::actor actor;
    Future<void> starting;
    OnStarted on_first_start;
    std::vector<std::function<void()>> removers;
  };

  Position insert(InternalChildSpec spec);
  void begin_start(Position position);
  void on_started(Position position, const Result<caf::actor>& outcome);
  void on_down(const caf::down_msg& down);
  void on_failure(Position position, const Error& cause);
  void on_stopped(Position position);
  void ask_to_stop(Position position);
  void forget(Position position);
  void stop_next();
  void start_next();
  void kill_overdue();

  caf::event_based_actor& self_;
  Strategy strategy_;
  RestartBudget budget_;
  Host host_;

  /// Held to add or remove an entry, and to read the entries on another thread.
  mutable std::mutex entries_mutex_;
  std::map<Position, Entry> entries_;
  std::unordered_map<std::uint64_t, const std::any*> by_key_;
  std::unordered_map<caf::actor_control_block*, Position> positions_;
  std::uint64_t added_ = 0;
  std::uint64_t restarts_ = 0;

  /// A child that is running or starting may be in the first two, and any other in the third.
  std::set<Position, std::greater<>> to_stop_;
  std::map<Position, TimePoint> stopping_;  ///< With the time to kill it.
  std::map<Position, TimePoint> to_start_;  ///< With the time that it is due.
  std::size_t starting_ = 0;
  TimePoint next_kill_ = TimePoint::max();
  TimePoint started_up_to_;  ///< What was due by then has started, or waits for a sibling.

  std::optional<caf::error> stop_reason_;
  bool finished_ = false;
};

}  // namespace ferry::detail
