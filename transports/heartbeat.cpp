#include "transports/heartbeat.hpp"

#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "core/os/socket.hpp"

namespace ferry::detail {
namespace {

// A Unix socket charges its sender about 1 KiB of buffer for each unread write, however small. The
// sender stops beating when its charge reaches `unix_charge_limit`. The receiver cannot see that
// charge, so it assumes that the sender may have stopped once `unix_unread_limit` bytes are unread.
constexpr std::size_t unix_charge_limit = std::size_t{32} << 10;
constexpr std::size_t unix_unread_limit = 256;

std::size_t queue_size(int socket, unsigned long queue) noexcept {
  int size = 0;
  return ::ioctl(socket, queue, &size) == 0 ? static_cast<std::size_t>(size) : 0;
}

}  // namespace

void Heartbeat::start(int socket) noexcept {
  const std::lock_guard lock(mutex_);
  socket_ = socket;
  is_unix_ = is_unix_socket(socket);
}

void Heartbeat::stop() noexcept {
  const std::lock_guard lock(mutex_);
  socket_ = -1;
}

void Heartbeat::send_beat() noexcept {
  const std::lock_guard lock(mutex_);
  if (socket_ >= 0) write_beat();
}

void Heartbeat::write_beat() noexcept {
  if (!is_far_ahead_of_peer()) ::send(socket_, &beat_byte, 1, MSG_NOSIGNAL);
}

bool Heartbeat::is_far_ahead_of_peer() const noexcept {
  return is_unix_ && queue_size(socket_, SIOCOUTQ) >= unix_charge_limit;
}

bool Heartbeat::has_heard() noexcept {
  if (arrived_.exchange(false, std::memory_order_relaxed)) {
    last_unread_ = 0;
    return true;
  }
  const std::lock_guard lock(mutex_);
  const std::size_t unread = socket_ >= 0 ? queue_size(socket_, SIOCINQ) : 0;
  if (std::exchange(last_unread_, unread) != unread) return true;
  // Nothing new has arrived, but unread bytes can still excuse the peer. If the link is reading,
  // its worker is merely late, and silence counts from when it has emptied the socket. If reading
  // is paused, the socket may be too full for the peer to send.
  return unread > 0 && (reading_.load(std::memory_order_relaxed) || may_be_full(unread));
}

// Whether the unread bytes may be blocking the peer. TCP closes its window only when about half of
// the receive buffer is in use, so a quarter is a safe threshold.
bool Heartbeat::may_be_full(std::size_t unread) const noexcept {
  if (is_unix_) return unread >= unix_unread_limit;
  std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  return ::getsockopt(socket_, SOL_SOCKET, SO_MEMINFO, memory.data(), &size) != 0 ||
         memory[SK_MEMINFO_RMEM_ALLOC] >= memory[SK_MEMINFO_RCVBUF] / 4;
}

void Heartbeat::probe_with_tcp(Nanoseconds timeout) noexcept {
  const std::lock_guard lock(mutex_);
  if (socket_ < 0 || is_unix_) return;
  const auto set = [this](int level, int option, int value) {
    ::setsockopt(socket_, level, option, &value, sizeof value);
  };
  // One idle period and four probes make up the timeout. The kernel counts whole seconds.
  constexpr int probes = 4;
  const auto period =
      static_cast<int>(std::max<Nanoseconds::rep>(timeout / std::chrono::seconds(probes + 1), 1));
  set(IPPROTO_TCP, TCP_KEEPIDLE, period);
  set(IPPROTO_TCP, TCP_KEEPINTVL, period);
  set(IPPROTO_TCP, TCP_KEEPCNT, probes);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

bool Heartbeat::is_retransmitting() noexcept {
  const std::lock_guard lock(mutex_);
  tcp_info info{};
  socklen_t size = sizeof info;
  return socket_ >= 0 && ::getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         info.tcpi_retransmits > 0;
}

}  // namespace ferry::detail
