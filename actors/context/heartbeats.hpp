#pragma once

#include <map>
#include <memory>
#include <set>

#include "actors/context/heartbeat_line.hpp"
#include "core/config/settings.hpp"
#include "transports/heartbeat.hpp"

namespace ferry::detail {

/// Sends each connection's beats, and notices one that has fallen silent. That runs on the
/// context's own loop, which runs no user code, so a busy or undriven worker is never taken for
/// dead. Every call works from any thread.
class Heartbeats : public std::enable_shared_from_this<Heartbeats> {
 public:
  /// One connection's part, from its hellos until it ends.
  class Lease : Immovable {
   public:
    Lease(std::shared_ptr<Heartbeats> heartbeats, Hello peer, bool dialled);
    ~Lease();

    /// Whether the peer speaks only wire version 1, which has its beats on a line.
    [[nodiscard]] bool needs_line() const noexcept { return peer_.versions.newest < 2; }

    /// For the dialler. Done when the line is up.
    [[nodiscard]] Future<void> dial_line(HeartbeatLine::Dial dial) const;

    /// Starts the beats. Calls `on_silence` once, on the context's loop, if the connection is
    /// silent for the timeout.
    void watch(std::shared_ptr<Heartbeat> heartbeat, Function<void()> on_silence) const;
    [[nodiscard]] bool is_cut_off() const { return heartbeats_->is_cut_off(peer_.context); }

   private:
    std::shared_ptr<Heartbeats> heartbeats_;
    Hello peer_;
    bool dialled_;
  };

  /// `settings` is read only while the loop runs.
  Heartbeats(Loop& loop, const Settings& settings) : loop_(loop), settings_(settings) {}

  /// Takes a line that a version 1 peer has dialled, until that peer closes it.
  void accept_line(const Hello& peer, Fd socket);

  /// For `testing::Cluster`: no beat and no frame passes to or from a peer that is cut off.
  void cut_off(const ContextId& peer, bool cut);
  [[nodiscard]] bool is_cut_off(const ContextId& peer);

  /// On the loop's thread.
  void stop() noexcept;

 private:
  struct SharedLine {
    std::unique_ptr<HeartbeatLine> line;
    std::size_t leases = 0;
    std::size_t dialled_leases = 0;
  };

  /// A connection that is being watched.
  struct Monitor {
    explicit Monitor(Heartbeats& owner) : next_tick([&owner, this] { owner.tick(*this); }) {}

    ContextId peer{};
    std::shared_ptr<Heartbeat> heartbeat;
    Function<void()> on_silence;
    const HeartbeatLine* line = nullptr;  ///< For a version 1 peer.
    std::uint64_t heard_on_line = 0;
    bool awaits_first_beat = false;
    Nanoseconds interval{};
    Nanoseconds silence{};
    TimePoint last_tick;
    Alarm next_tick;
  };

  template <class F>
  void post(F change);
  SharedLine& line_to(const Hello& peer);
  void drop_line_if_unused(const ContextId& peer);
  void schedule_tick(Monitor& monitor) noexcept;
  void tick(Monitor& monitor) noexcept;
  static bool has_heard(Monitor& monitor) noexcept;

  Ref<Loop> loop_;
  const Settings& settings_;
  std::map<ContextId, SharedLine> lines_;
  std::map<const Lease*, Monitor> monitors_;
  std::mutex cuts_mutex_;
  std::set<ContextId> cuts_;
};

}  // namespace ferry::detail
