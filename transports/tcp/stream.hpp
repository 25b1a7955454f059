#pragma once

#include <sys/uio.h>

#include <string>

#include "core/os/tls.hpp"
#include "transports/heartbeat.hpp"
#include "transports/tcp/byte_queue.hpp"

namespace ferry::detail::tcp {

/// A link's socket as a stream of bytes, through TLS or not. The worker writes whole frames, and
/// the context's thread puts beats between them: a beat is a frame head of zeros.
///
/// What the socket does not take waits in a backlog, which either thread sends on. So a frame that
/// is half written does not silence the connection while the worker is busy.
class Stream final : public Heartbeat, Tls::Carrier {
 public:
  enum class Written : std::uint8_t { all, partly, failed };

  /// `tls` may be null. Only the worker's calls use `buffers`.
  Stream(std::unique_ptr<Tls> tls, BufferPool& buffers) noexcept
      : tls_(std::move(tls)), backlog_(buffers) {}

  [[nodiscard]] bool is_encrypted() const noexcept { return tls_ != nullptr; }

  /// Takes all of `ranges`. After `partly`, they must be empty until a call has given `all`. After
  /// `failed`, `errno` has the cause.
  Written write(std::span<iovec> ranges) noexcept;

  /// Like `readv`. With TLS, `second` must hold a whole record, and an `errno` of EBADMSG means
  /// that a record was not genuine.
  ssize_t read(std::span<std::byte> first, std::span<std::byte> second) noexcept;

 private:
  void write_beat() noexcept override;
  ssize_t pull(std::span<std::byte> room) noexcept override;
  void push(std::span<const std::byte> bytes) noexcept override;

  Written write_directly(std::span<iovec> ranges) noexcept;
  Written send_backlog() noexcept;
  ssize_t decrypt(std::span<std::byte> first, std::span<std::byte> second) noexcept;

  // The mutex guards all of these.
  std::unique_ptr<Tls> tls_;
  std::string unsent_beat_;  ///< Goes ahead of the backlog.
  ByteQueue backlog_;
  bool writing_beat_ = false;
};

}  // namespace ferry::detail::tcp
