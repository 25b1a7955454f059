#pragma once

#include <any>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "actors/caf/compat.hpp"
#include "actors/supervision/restart_budget.hpp"
#include "ferry/actor/supervisor.hpp"

// Starting, restarting and stopping the children of a supervising actor.

namespace ferry::detail {

/// How to start, restart and stop one child. The public `ChildSpec` is turned into one of these.
struct InternalChildSpec {
  std::string name;
  Restart restart = Restart::temporary;
  Tier tier = Tier::own;

  /// Optional. `state` is a `std::shared_ptr` to the child's state, which the supervision keeps
  /// until the child is removed. `key`, if not 0, lets the parent look that state up with `find`.
  std::any state;
  std::uint64_t key = 0;

  /// How long the child has to exit after being asked to stop, before it is killed.
  Nanoseconds stop_deadline{};

  /// Independent children of one tier that were added one after another stop concurrently, so that
  /// a slow child does not delay the others.
  bool independent = false;

  /// If set, restarts count against this budget instead of the supervision's. When it is spent,
  /// only this child is removed and the supervision goes on.
  std::optional<RestartBudget> own_budget;

  /// Optional. What the log calls the child when it is killed, in place of `name`.
  std::function<std::string()> describe;

  /// Optional. If this returns false, a child that is down is removed instead of restarted.
  std::function<bool()> is_wanted;

  /// Exactly one of these is set. The future from `start_later` must belong to the supervising
  /// actor's worker.
  std::function<Result<caf::actor>()> start;
  std::function<Future<caf::actor>()> start_later;

  /// Optional. `on_down` is called at each exit of the child, and `on_gone` when it is removed.
  std::function<void(const caf::error&)> on_down;
  std::function<void()> on_gone;

  /// Optional. Called before `on_gone` if the child is removed because the restart budget is spent.
  std::function<void(const Error&)> on_given_up;
};

/// Erlang-style supervision, built on CAF monitors. Any event-based actor can embed it; Ferry's own
/// tree and the application's supervisors both do. It holds the only list of that actor's children.
/// Calls are for that actor's thread unless they say otherwise.
class Supervision {
 public:
  struct Host {
    /// Asks the host to call `advance` at that time. It replaces any earlier request.
    std::function<void(TimePoint)> set_alarm;

    /// Called once, when the last child has stopped after `stop` or a spent budget.
    std::function<void(const caf::error& reason)> on_stopped;
    std::function<void(const std::string& event)> report;
  };

  using OnStarted = std::function<void(const Result<caf::actor>&)>;

  /// Uses only the strategy and the restart limits of `spec`. The caller adds the children.
  Supervision(caf::event_based_actor& self, const SupervisorSpec& spec, Host host);

  /// Starts a child whose spec has `start`, and adds it. Fails if the supervision is stopping.
  Result<void> add(InternalChildSpec spec);

  /// Adds a child whose spec has `start` or `start_later`, and reports its first start to
  /// `on_started`. If that start fails, the child is removed.
  void add_later(InternalChildSpec spec, OnStarted on_started);

  /// Stops and removes the child of that name, and then calls `on_gone`. Returns false if there is
  /// no such child.
  bool remove(const std::string& name, std::function<void()> on_gone);

  /// Removes the children that wait for a restart and whose `is_wanted` returns false.
  void forget_unwanted();

  /// Stops the children in reverse order of `add`.
  void stop(const caf::error& reason);

  /// Kills and removes all children at once, without waiting for them to exit.
  void kill_all();

  void advance();

  [[nodiscard]] std::vector<Child> children() const;

  /// Any thread. The states of all children whose state has this type, the oldest first.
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

  /// The number of restarts so far, including those that failed.
  [[nodiscard]] std::uint64_t restarts() const noexcept { return restarts_; }

 private:
  using Position = std::pair<Tier, std::uint64_t>;

  struct Entry {
    InternalChildSpec spec;
    caf::actor actor;
    ChildHistory history;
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
  void set_next_alarm();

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

  /// A running or starting child may be in `to_stop_` or `stopping_`. A child that is down may be
  /// in `to_start_`.
  std::set<Position, std::greater<>> to_stop_;
  std::map<Position, TimePoint> stopping_;  ///< The time at which to kill each child.
  std::map<Position, TimePoint> to_start_;  ///< The time at which to start each child.
  std::size_t starting_ = 0;
  TimePoint next_kill_ = TimePoint::max();
  TimePoint started_up_to_;  ///< Children due by this time have started, or wait for a sibling.

  std::optional<caf::error> stop_reason_;
  bool finished_ = false;
};

}  // namespace ferry::detail
