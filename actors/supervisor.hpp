#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "actors/caf/compat.hpp"
#include "ferry/actor.hpp"

namespace ferry::detail {

/// Whether a child that has exited is started again.
enum class Restart : std::uint8_t {
  permanent,  ///< Always.
  transient,  ///< Unless it exited normally or with `user_shutdown`.
  temporary,  ///< Never.
};

struct ChildSpec {
  std::string name;
  Restart restart = Restart::temporary;

  /// How long it has from being asked to stop until it is killed.
  Nanoseconds stop_deadline{};

  /// Independent children that were started one after another stop together, so that a slow one
  /// does not use up the time of the others.
  bool independent = false;

  std::function<Result<caf::actor>()> start;

  /// Optional. `on_down` is called for each exit, and `on_gone` after the last.
  std::function<void(const caf::error&)> on_down;
  std::function<void()> on_gone;
};

/// One-for-one supervision on CAF monitors, for any event-based actor to embed. All calls are for
/// that actor's thread.
class Supervisor {
 public:
  struct Host {
    /// Asks for a call of `on_alarm` at that time, in place of any earlier request.
    std::function<void(TimePoint)> set_alarm;

    /// Called once, when the last child has stopped after `stop`.
    std::function<void(const caf::error& reason)> on_stopped;

    std::function<void(const std::string& event)> report;
  };

  /// More restarts than this within the period stop all children, and the failure goes upward.
  struct Budget {
    std::size_t restarts;
    Nanoseconds period;
  };

  Supervisor(caf::event_based_actor& self, Budget budget, Host host);

  /// Starts a child. It fails once the supervisor is stopping.
  Result<void> add(ChildSpec spec);

  /// Stops the children in reverse order of `add`.
  void stop(const caf::error& reason);

  /// For a supervisor that has no time left.
  void kill_all();

  void on_alarm();
  [[nodiscard]] std::vector<Child> children() const;

 private:
  struct Running {
    ChildSpec spec;
    caf::actor actor;
    std::optional<TimePoint> kill_at;
  };
  using Position = std::uint64_t;

  Result<void> start(Position position, Running& child);
  void on_down(const caf::down_msg& down);
  bool restart(Position position, Running& child, const caf::error& reason);
  void stop_next();

  caf::event_based_actor& self_;
  Budget budget_;
  Host host_;
  std::map<Position, Running, std::greater<>> children_;  ///< The youngest first.
  std::unordered_map<caf::actor_id, Position> positions_;
  Position last_position_ = 0;
  std::deque<TimePoint> restarts_;
  std::optional<caf::error> stop_reason_;
  std::size_t stopping_children_ = 0;
};

}  // namespace ferry::detail
