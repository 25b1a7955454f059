#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>

#include "ferry/detail/list.hpp"
#include "ferry/duration.hpp"

namespace ferry::detail {

/// The part of a link that the context's thread shares, to send beats on the link's socket and to
/// check that the peer's bytes arrive. Liveness therefore does not depend on the link's worker.
///
/// This base class sends a beat as one byte, which suits a link whose frames do not use the socket.
class Heartbeat : Immovable {
 public:
  static constexpr char beat_byte = 1;

  virtual ~Heartbeat() = default;

  // Called by the link, on its worker's thread.

  /// `socket` must stay open until `stop`.
  void start(int socket) noexcept;
  void stop() noexcept;
  void note_arrival() noexcept { arrived_.store(true, std::memory_order_relaxed); }

  /// Sets whether the link reads its socket whenever its worker runs. Initially it does.
  void set_reading(bool reading) noexcept { reading_.store(reading, std::memory_order_relaxed); }

  // Called from any thread.

  /// Never blocks. If the socket is full the beat is skipped, because the queued bytes serve as
  /// one.
  void send_beat() noexcept;

  /// Whether the peer counts as alive: bytes have arrived since the last call, or this side's
  /// failure to read may be what keeps them from arriving.
  [[nodiscard]] bool has_heard() noexcept;

  /// For a peer that sends no beats on this socket. `probe_with_tcp` turns on TCP keepalive, which
  /// covers an idle socket. `is_retransmitting` tells whether sent data is being lost.
  void probe_with_tcp(Nanoseconds timeout) noexcept;
  [[nodiscard]] bool is_retransmitting() noexcept;

 protected:
  /// Called with the mutex held and the socket open.
  virtual void write_beat() noexcept;

  /// Whether a Unix socket holds so many unread beats that more would crowd out messages.
  [[nodiscard]] bool is_far_ahead_of_peer() const noexcept;

  std::mutex mutex_;
  int socket_ = -1;

 private:
  [[nodiscard]] bool may_be_full(std::size_t unread) const noexcept;

  bool is_unix_ = false;
  std::size_t last_unread_ = 0;
  std::atomic<bool> arrived_{false};
  std::atomic<bool> reading_{true};
};

}  // namespace ferry::detail
