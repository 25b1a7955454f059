#pragma once

#include <list>
#include <memory>
#include <optional>

#include "core/os/address.hpp"
#include "core/os/tls.hpp"
#include "core/runtime/pending.hpp"
#include "core/runtime/waits.hpp"
#include "protocol/handshake/handshake.hpp"

namespace ferry::detail {

/// Exchanges heartbeats with a peer that speaks wire version 1. Such a peer uses a "line" for them:
/// a separate connection, dialled by the side that dialled the data connection, and shared by all
/// data connections between the two contexts. Call it only on the context's loop.
class HeartbeatLine : Immovable {
 public:
  /// The parameters for dialling the line.
  struct Dial {
    SocketAddress address;
    std::shared_ptr<const Credentials> credentials;
    Hello own;
    Nanoseconds timeout{};
  };

  /// `on_hang_up` is called when one of the line's sockets has closed. It must not destroy the
  /// line.
  HeartbeatLine(Loop& loop, const Hello& peer, Nanoseconds timeout, Function<void()> on_hang_up);

  /// Finishes `done` once the line has a dialled socket. From then until `stop_dialling`, the line
  /// is dialled again whenever that socket closes or falls silent.
  void keep_dialled(Dial dial, Pending<void>& done);
  void stop_dialling();

  void add_accepted(Fd socket) { add(std::move(socket), false); }
  [[nodiscard]] bool has_sockets() const noexcept;

  /// A counter that grows whenever a beat or a new socket arrives from the peer.
  [[nodiscard]] std::uint64_t times_heard() const noexcept { return times_heard_; }

 private:
  struct Socket final : FdWatch {
    Socket(HeartbeatLine& its_line, Fd its_fd, bool was_dialled) noexcept
        : line(its_line), fd(std::move(its_fd)), dialled(was_dialled) {}
    ~Socket() { unwatch(); }
    std::size_t on_events(std::uint32_t events) noexcept override;

    HeartbeatLine& line;
    Fd fd;  ///< Empty once the socket has closed.
    bool dialled;
    int silent_beats = 0;
  };

  void add(Fd socket, bool dialled);
  [[nodiscard]] bool has_sound_dialled_socket() const noexcept;
  void start_dial(const Dial& dial);
  void on_dialled(Result<Fd> outcome);
  void beat() noexcept;

  Loop& loop_;
  ContextId peer_;
  Nanoseconds interval_;
  Function<void()> on_hang_up_;
  std::list<Socket> sockets_;
  std::uint64_t times_heard_ = 0;
  Alarm next_beat_{[this] { beat(); }};

  std::optional<Dial> dial_;
  Future<void> dialling_;
  List<Pending<void>> waiters_;

  /// The current dial's continuation holds a weak pointer to this. A continuation runs even after
  /// its dial is cancelled, so resetting the pointer is what makes it do nothing.
  std::shared_ptr<HeartbeatLine*> dial_owner_;
};

}  // namespace ferry::detail
