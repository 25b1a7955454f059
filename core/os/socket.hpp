#pragma once

#include <sys/socket.h>
#include <sys/stat.h>

#include <span>
#include <string>

#include "core/os/address.hpp"
#include "core/os/fd.hpp"
#include "ferry/task.hpp"

// Stream sockets. All are non-blocking and close-on-exec, and never raise SIGPIPE.

namespace ferry::detail {

/// A listening socket. One on a Unix path removes its file when it is destroyed, unless another
/// socket has replaced the file.
class ServerSocket {
 public:
  /// Replaces a Unix socket file that nothing listens on any more.
  static Result<ServerSocket> open(const SocketAddress& address);

  ServerSocket(ServerSocket&&) noexcept = default;
  ServerSocket& operator=(ServerSocket&&) = delete;
  ~ServerSocket();

  /// An empty descriptor if no connection is waiting.
  Result<Fd> accept(SocketAddress& peer) const;

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }

  /// With the port that the kernel picked.
  [[nodiscard]] const SocketAddress& address() const noexcept { return address_; }

 private:
  ServerSocket(Fd socket, const SocketAddress& address);

  Fd socket_;
  SocketAddress address_;
  std::string file_;  ///< Absolute, because the working directory may change.
  struct stat file_status_{};
};

/// Where a connection leaves from.
struct LocalEnd {
  SocketAddress address;
  std::string interface;  ///< May be empty.
};

/// Begins connecting. A Unix socket is connected when this returns.
Result<Fd> start_connect(const SocketAddress& address);

Task<Result<Fd>> connect_socket(Loop& loop, SocketAddress address, const LocalEnd* from = nullptr);

/// Has the socket use that interface even if another is in the same subnet. Before Linux 5.7 this
/// needs privileges, and the routes decide without them.
void bind_to_interface(int socket, const std::string& name) noexcept;

bool is_unix_socket(int socket) noexcept;

/// Who is at the other end of a Unix socket.
Result<ucred> peer_credentials(int socket);

/// `send` and `recv`, with a descriptor beside the bytes. They return -1 with `errno` as those do.
ssize_t send_with_descriptor(int socket, std::span<const std::byte> bytes, int descriptor) noexcept;
ssize_t receive_with_descriptor(int socket, std::span<std::byte> bytes, Fd& descriptor) noexcept;

/// Whether the call that just failed on a non-blocking socket should be tried again later.
inline bool would_block() noexcept { return errno == EAGAIN || errno == EINTR; }

}  // namespace ferry::detail
