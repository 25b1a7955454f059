#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>

#include "ferry/detail/list.hpp"
#include "ferry/duration.hpp"

namespace ferry::detail {

/// The part of a link that the context's thread also uses, to send beats on the dialled socket and
/// to see whether the peer's bytes arrive. So neither depends on the link's worker.
///
/// As it is, it suits a link whose frames do not use the socket: a beat is one byte.
class Heartbeat : Immovable {
 public:
  static constexpr char beat_byte = 1;

  virtual ~Heartbeat() = default;

  // For the link, on its worker's thread.

  /// `socket` must stay open until `stop`.
  void start(int socket) noexcept;
  void stop() noexcept;
  void note_arrival() noexcept { arrived_.store(true, std::memory_order_relaxed); }

  /// Says whether the link reads its socket whenever its worker runs, as it does at first.
  void set_reading(bool reading) noexcept { reading_.store(reading, std::memory_order_relaxed); }

  // For any thread.

  /// Never waits. A socket that is full takes no beat, since it has bytes to deliver already.
  void send_beat() noexcept;

  /// Whether bytes have arrived since the last call, or may be held back by this side alone.
  [[nodiscard]] bool has_heard() noexcept;

  /// For a peer that sends no beats on this socket: TCP probes it while it is idle, and
  /// `is_retransmitting` tells whether the path loses what is sent.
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
