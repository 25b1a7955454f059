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

/// The heartbeats of one peer that speaks wire version 1. It sends and expects them on a line: a
/// second connection, dialled by the side that dialled the first and shared by all between the two
/// contexts. Calls are for the context's loop.
class HeartbeatLine : Immovable {
 public:
  /// What it takes to dial the line.
  struct Dial {
    SocketAddress address;
    std::shared_ptr<const Credentials> credentials;
    Hello own;
    Nanoseconds timeout{};
  };

  /// `on_hang_up` is called when a socket has ended, and must not destroy this.
  HeartbeatLine(Loop& loop, const Hello& peer, Nanoseconds timeout, Function<void()> on_hang_up);

  /// Finishes `done` once there is a dialled socket. From then on, one that ends or falls silent is
  /// dialled again, until `stop_dialling`.
  void keep_dialled(Dial dial, Pending<void>& done);
  void stop_dialling();

  void add_accepted(Fd socket) { add(std::move(socket), false); }
  [[nodiscard]] bool has_sockets() const noexcept;

  /// Changes whenever the peer is heard on the line.
  [[nodiscard]] std::uint64_t times_heard() const noexcept { return times_heard_; }

 private:
  struct Socket final : FdWatch {
    Socket(HeartbeatLine& its_line, Fd its_fd, bool was_dialled) noexcept
        : line(its_line), fd(std::move(its_fd)), dialled(was_dialled) {}
    ~Socket() { unwatch(); }
    std::size_t on_events(std::uint32_t events) noexcept override;

    HeartbeatLine& line;
    Fd fd;  ///< Empty once it has ended.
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

  /// Replaced to disown a dial, whose continuation runs even after it is cancelled.
  std::shared_ptr<HeartbeatLine*> dial_owner_;
};

}  // namespace ferry::detail
