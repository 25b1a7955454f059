#pragma once

#include "core/os/random.hpp"
#include "core/os/socket.hpp"

// Passes a file descriptor between two local processes whose connection is TCP. The acceptor opens
// a single-use abstract Unix socket, and sends its name and a nonce over the connection. Only a
// process in the same network namespace can reach that socket, and only the real peer knows the
// nonce. No call here blocks, because the dialler sends the descriptor before it tells the acceptor
// to collect it.

namespace ferry::detail::shm {

struct Invitation {
  Nonce name{};
  Nonce proof{};
};

/// The process at the other end of a Unix socket, if it belongs to this user.
Result<pid_t> same_user_process(int socket);

class DescriptorSocket {
 public:
  static Result<DescriptorSocket> open();

  [[nodiscard]] const Invitation& invitation() const noexcept { return invitation_; }

  /// Receives the descriptor that the invited process has sent, and returns that process's id.
  Result<pid_t> collect(Fd& descriptor) const;

 private:
  DescriptorSocket(ServerSocket socket, const Invitation& invitation) noexcept
      : socket_(std::move(socket)), invitation_(invitation) {}

  ServerSocket socket_;
  Invitation invitation_;
};

/// Sends `descriptor` to the socket in `invitation`, and returns the id of the process that opened
/// that socket.
Result<pid_t> pass_descriptor(const Invitation& invitation, const Fd& descriptor);

}  // namespace ferry::detail::shm
