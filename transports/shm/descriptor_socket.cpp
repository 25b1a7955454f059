#include "transports/shm/descriptor_socket.hpp"

#include "core/memory/fields.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::shm {
namespace {

Result<SocketAddress> address_of(const Invitation& invitation) {
  return SocketAddress::unix_path(
      fmt::format("@ferry-{:016x}{:016x}", invitation.name[0], invitation.name[1]));
}

}  // namespace

Result<pid_t> same_user_process(int socket) {
  FERRY_TRY(const ucred peer, peer_credentials(socket));
  if (peer.uid != ::geteuid()) return Error(Errc::unsupported, "the peers run as different users");
  return peer.pid;
}

Result<DescriptorSocket> DescriptorSocket::open() {
  Invitation invitation;
  FERRY_TRY(invitation.name, make_nonce());
  FERRY_TRY(invitation.proof, make_nonce());
  FERRY_TRY(ServerSocket socket, address_of(invitation).and_then(ServerSocket::open));
  return DescriptorSocket(std::move(socket), invitation);
}

// Any local process can see the socket's name and connect to it. Connections from another user, or
// without the nonce, are skipped.
Result<pid_t> DescriptorSocket::collect(Fd& descriptor) const {
  for (int visitors = 0; visitors < SOMAXCONN; ++visitors) {
    SocketAddress origin;
    FERRY_TRY(const Fd visitor, socket_.accept(origin));
    if (!visitor) break;
    auto process = same_user_process(visitor.get());
    if (!process) continue;
    Nonce proof{};
    receive_with_descriptor(visitor.get(), std::as_writable_bytes(std::span(proof)), descriptor);
    if (proof == invitation_.proof) return process;
  }
  return Error(Errc::unsupported, "the dialler's shared memory did not arrive");
}

Result<pid_t> pass_descriptor(const Invitation& invitation, const Fd& descriptor) {
  const auto socket = address_of(invitation).and_then(start_connect);
  if (!socket) {
    if (socket.error().code() != Errc::refused) return socket.error();
    return Error(Errc::unsupported, "the peers are on different hosts or network namespaces");
  }
  FERRY_TRY(const pid_t process, same_user_process(socket->get()));
  if (send_with_descriptor(socket->get(), bytes_of(invitation.proof), descriptor.get()) < 0) {
    return os_error("cannot pass shared memory");
  }
  return process;
}

}  // namespace ferry::detail::shm
