#pragma once

#include <sys/uio.h>

#include <string>

#include "core/os/tls.hpp"
#include "transports/heartbeat.hpp"
#include "transports/tcp/byte_queue.hpp"

namespace ferry::detail::tcp {

/// A link's socket as a stream of bytes, with or without TLS. The worker writes whole frames, and
/// the context's thread inserts heartbeats between them. A heartbeat is a frame head of zeros.
///
/// Bytes that the socket does not accept wait in a backlog, which either thread can send. So a
/// half-written frame does not silence the connection while the worker is busy.
class SocketStream final : public Heartbeat, Tls::Carrier {
 public:
  enum class Written : std::uint8_t { all, partly, failed };

  /// `tls` may be null. Only the worker's calls use `buffers`.
  SocketStream(std::unique_ptr<Tls> tls, BufferPool& buffers) noexcept
      : tls_(std::move(tls)), backlog_(buffers) {}

  [[nodiscard]] bool is_encrypted() const noexcept { return tls_ != nullptr; }

  /// Accepts all of `ranges`, and keeps in the backlog what the socket does not take. After
  /// `partly`, pass only empty ranges until a call returns `all`. After `failed`, `errno` has the
  /// cause.
  Written write(std::span<iovec> ranges) noexcept;

  /// Like `readv`. With TLS, `second` must have room for a whole record, and an `errno` of EBADMSG
  /// means that a record failed authentication.
  ssize_t read(std::span<std::byte> first, std::span<std::byte> second) noexcept;

 private:
  void write_beat() noexcept override;
  ssize_t pull(std::span<std::byte> room) noexcept override;
  void push(std::span<const std::byte> bytes) noexcept override;

  Written write_directly(std::span<iovec> ranges) noexcept;
  Written send_backlog() noexcept;
  ssize_t decrypt(std::span<std::byte> first, std::span<std::byte> second) noexcept;

  // `mutex_` guards all of these members.
  std::unique_ptr<Tls> tls_;
  std::string unsent_beat_;  ///< Sent before the backlog.
  ByteQueue backlog_;
  bool writing_beat_ = false;
};

}  // namespace ferry::detail::tcp
