#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>

#include "actors/protocol/handshake.hpp"
#include "core/waits.hpp"

namespace ferry::detail {

/// Notices frozen peers. A context that dials another keeps one extra connection to it, a line, on
/// which both send a byte now and then. That runs on the context's own loop, which runs no user
/// code, so a busy or undriven worker is never taken for dead. Every call works from any thread.
class Heartbeats : public std::enable_shared_from_this<Heartbeats> {
 public:
  /// Keeps the line to a peer open. Each connection holds one, from before it asks for a line.
  class Lease : Immovable {
   public:
    Lease(std::shared_ptr<Heartbeats> heartbeats, const ContextId& peer);
    ~Lease();

    /// Calls `on_silence` once, on the context's loop, if the peer is silent for the timeout.
    void watch(Function<void()> on_silence) const;
    [[nodiscard]] bool is_cut_off() const { return heartbeats_->is_cut_off(peer_); }

   private:
    std::shared_ptr<Heartbeats> heartbeats_;
    ContextId peer_;
  };

  Heartbeats(Loop& loop, Nanoseconds timeout) : loop_(loop), timeout_(timeout) {}

  [[nodiscard]] Future<bool> has_dialled(const ContextId& peer);

  /// The dialler closes a line when its last lease ends; the acceptor waits for that.
  void add_line(const Hello& peer, Fd socket, bool dialled);

  /// For `testing::Cluster`: no beat and no frame passes to or from a peer that is cut off.
  void cut_off(const ContextId& peer, bool cut);
  [[nodiscard]] bool is_cut_off(const ContextId& peer);

  /// On the loop's thread.
  void stop() noexcept { peers_.clear(); }

 private:
  struct Line final : FdWatch {
    Line(Heartbeats& its_owner, const ContextId& its_peer, Fd its_socket, bool was_dialled) noexcept
        : owner(its_owner), peer(its_peer), socket(std::move(its_socket)), dialled(was_dialled) {}
    ~Line() { unwatch(); }
    std::size_t on_events(std::uint32_t events) noexcept override;

    Heartbeats& owner;
    ContextId peer;
    Fd socket;
    bool dialled;
  };

  struct Peer {
    explicit Peer(Heartbeats& owner);
    [[nodiscard]] bool has_dialled_line() const noexcept;

    std::list<Line> lines;
    std::size_t leases = 0;
    std::map<const Lease*, Function<void()>> watchers;
    Nanoseconds interval;
    Nanoseconds silence{0};
    TimePoint last_beat;
    Alarm next_beat;
  };

  template <class F>
  void with_peer(const ContextId& id, F change);
  void beat(Peer& peer) noexcept;

  Ref<Loop> loop_;
  Nanoseconds timeout_;
  std::map<ContextId, Peer> peers_;
  std::mutex cuts_mutex_;
  std::set<ContextId> cuts_;
};

}  // namespace ferry::detail
