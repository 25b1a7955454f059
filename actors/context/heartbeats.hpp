#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "actors/context/heartbeat_line.hpp"
#include "actors/context/injected_faults.hpp"
#include "core/config/settings.hpp"
#include "transports/heartbeat.hpp"

namespace ferry::detail {

/// Sends the heartbeats of every connection, and detects connections that have fallen silent. The
/// work runs on the context's own loop, which runs no user code, so a busy or undriven worker is
/// never taken for dead. Calls work from any thread unless they say otherwise.
class Heartbeats : public std::enable_shared_from_this<Heartbeats> {
 public:
  /// Registers one connection, from the exchange of hellos until the connection ends.
  class Subscription : Immovable {
   public:
    Subscription(std::shared_ptr<Heartbeats> heartbeats, Hello peer, bool dialled);
    ~Subscription();

    /// Whether the peer speaks only wire version 1, and so needs a `HeartbeatLine`.
    [[nodiscard]] bool needs_line() const noexcept { return peer_.versions.newest < 2; }

    /// Called by the dialler. The future is ready when the line is connected.
    [[nodiscard]] Future<void> dial_line(HeartbeatLine::Dial dial) const;

    /// Starts sending and checking beats. Calls `on_silence` once, on the context's loop, if the
    /// connection is silent for `heartbeat_timeout`.
    void watch(std::shared_ptr<Heartbeat> heartbeat, Function<void()> on_silence) const;
    [[nodiscard]] InjectedFaults::Path path() const {
      return heartbeats_->faults_.path_to(peer_.context);
    }
    [[nodiscard]] const ContextId& peer() const noexcept { return peer_.context; }

   private:
    std::shared_ptr<Heartbeats> heartbeats_;
    std::uint64_t number_;
    Hello peer_;
    bool dialled_;
  };

  /// `settings` is read only while the loop runs, and must stay valid that long.
  Heartbeats(Loop& loop, const Settings& settings)
      : loop_(loop), settings_(settings), timeout_(settings.heartbeat_timeout) {}

  /// Takes over a line that a version 1 peer has dialled, and keeps it until that peer closes it.
  void accept_line(const Hello& peer, Fd socket);

  [[nodiscard]] InjectedFaults& faults() noexcept { return faults_; }

  /// Call it on the loop's thread.
  void stop() noexcept;

 private:
  struct SharedLine {
    std::unique_ptr<HeartbeatLine> line;
    std::size_t users = 0;
    std::size_t dialling_users = 0;
  };

  /// The timer and the measured silence of one watched connection.
  struct Monitor {
    explicit Monitor(Heartbeats& owner) : next_tick([&owner, this] { owner.tick(*this); }) {}

    ContextId peer{};
    std::shared_ptr<Heartbeat> heartbeat;
    Function<void()> on_silence;
    const HeartbeatLine* line = nullptr;  ///< Null unless the peer speaks version 1.
    std::uint64_t heard_on_line = 0;
    bool awaits_first_beat = false;
    Nanoseconds interval{};
    Nanoseconds silence{};
    TimePoint last_tick;
    Alarm next_tick;
  };

  using Change = Function<void(Heartbeats&)>;

  template <class F>
  void post(F change);

  /// Like `post`, but it may put the change off for a few milliseconds, so that opening many
  /// connections does not wake the loop's thread for each.
  void post_soon(Change change);
  void make_waiting_changes() noexcept;
  SharedLine& line_to(const Hello& peer);
  void drop_line_if_unused(const ContextId& peer);
  void schedule_tick(Monitor& monitor) noexcept;
  void tick(Monitor& monitor) noexcept;
  static bool has_heard(Monitor& monitor) noexcept;

  Ref<Loop> loop_;
  const Settings& settings_;
  const Nanoseconds timeout_;
  std::map<ContextId, SharedLine> lines_;
  std::map<std::uint64_t, Monitor> monitors_;  ///< By the number of their subscription.
  std::atomic<std::uint64_t> subscriptions_{0};
  std::mutex changes_mutex_;
  std::vector<Change> waiting_changes_;
  bool will_look_ = false;  ///< Whether `waiting_changes_` will be made with no further wake-up.
  Alarm next_look_{[this] { make_waiting_changes(); }};
  InjectedFaults faults_;
};

}  // namespace ferry::detail
