#pragma once

#include "core/os/random.hpp"
#include "core/os/socket.hpp"

// Passing a descriptor between two processes whose connection is TCP: the acceptor opens an
// abstract Unix socket for one use, and names it and a nonce over the connection. Only a process in
// the same network namespace can reach it, and only the real peer knows the nonce. Nothing here
// waits: the dialler has finished before it tells the acceptor to look.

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

  /// Takes the descriptor that the invited process left, and returns that process.
  Result<pid_t> collect(Fd& descriptor) const;

 private:
  DescriptorSocket(ServerSocket socket, const Invitation& invitation) noexcept
      : socket_(std::move(socket)), invitation_(invitation) {}

  ServerSocket socket_;
  Invitation invitation_;
};

/// Leaves `descriptor` at the doorway, and returns the process that opened it.
Result<pid_t> pass_descriptor(const Invitation& invitation, const Fd& descriptor);

}  // namespace ferry::detail::shm
