#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include "core/socket.hpp"
#include "core/tls.hpp"
#include "transports/tcp/byte_queue.hpp"

namespace ferry::detail::tcp {

/// `writev` and `readv` through TLS. An `errno` of EBADMSG means that a record was not genuine.
class SealedSocket final : Tls::Carrier {
 public:
  SealedSocket(std::unique_ptr<Tls> tls, ByteQueue::Stock& stock) noexcept
      : tls_(std::move(tls)), unsent_(stock) {}

  void start(int socket) noexcept { socket_ = socket; }

  [[nodiscard]] bool has_unsent() const noexcept { return !unsent_.empty(); }

  /// Takes all of `ranges`, which are empty while it `has_unsent`, and sends as much as it can.
  ssize_t write(std::span<const iovec> ranges) noexcept {
    ssize_t taken = 0;
    for (const iovec& range : ranges) {
      const ssize_t size =
          tls_->write(*this, {static_cast<const std::byte*>(range.iov_base), range.iov_len});
      if (size < 0) return size;
      taken += size;
    }
    const ssize_t sent = ::send(socket_, unsent_.contents().data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent < 0) return would_block() ? taken : sent;
    unsent_.consume(static_cast<std::size_t>(sent));
    unsent_.release_if_empty();
    return taken;
  }

  /// `second` holds a whole record. So nothing is left inside TLS, where epoll would not see it.
  ssize_t read(std::span<std::byte> first, std::span<std::byte> second) noexcept {
    ssize_t total = 0;
    while (!first.empty()) {
      const ssize_t size = tls_->read(*this, first);
      if (size <= 0) return total > 0 && (size == 0 || errno != EBADMSG) ? total : size;
      first = first.subspan(static_cast<std::size_t>(size));
      total += size;
    }
    return total > 0 && !tls_->has_rest() ? total : total + tls_->read(*this, second);
  }

 private:
  ssize_t pull(std::span<std::byte> room) noexcept override {
    return ::recv(socket_, room.data(), room.size(), 0);
  }
  void push(std::span<const std::byte> bytes) noexcept override { unsent_.append(bytes); }

  std::unique_ptr<Tls> tls_;
  ByteQueue unsent_;
  int socket_ = -1;
};

}  // namespace ferry::detail::tcp
