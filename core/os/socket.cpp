#include "core/os/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void enable(const Fd& socket, int level, int option) noexcept {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

Result<Fd> open_socket(const SocketAddress& address) {
  FERRY_TRY(Fd socket, Fd::from(::socket(address.family(), SOCK_STREAM | socket_flags, 0),
                                "cannot create a socket"));
  // Accepted sockets inherit this.
  if (address.family() != AF_UNIX) enable(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

Error connect_error(int number) {
  const std::error_code cause(number, std::generic_category());
  return {number == ETIMEDOUT ? Errc::timed_out : Errc::refused, cause.message(), cause};
}

int events_now(int socket, short wanted) noexcept {
  pollfd asked{socket, wanted, 0};
  return ::poll(&asked, 1, 0) == 1 ? asked.revents : 0;
}

/// If nothing listens on a local port, the kernel may pick that same port to dial from, and TCP
/// then connects the socket to itself. It is reset, because a normal close would keep the port from
/// the listener for a minute.
Result<Fd> unless_connected_to_itself(Fd socket) {
  SocketAddress own;
  SocketAddress peer;
  if (::getsockname(socket.get(), own.get(), &own.length) != 0 || own.family() == AF_UNIX ||
      ::getpeername(socket.get(), peer.get(), &peer.length) != 0 ||
      std::memcmp(own.get(), peer.get(), own.length) != 0)
    return socket;
  const linger reset{1, 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  return connect_error(ECONNREFUSED);
}

void remove_if_stale(const SocketAddress& address) {
  const std::string file = address.file();
  struct stat status{};
  if (file.empty() || ::lstat(file.c_str(), &status) != 0 || !S_ISSOCK(status.st_mode)) return;
  const auto probe = start_connect(address);
  if (!probe && probe.error().error_code() == std::errc::connection_refused) ::unlink(file.c_str());
}

/// A message of one range, with room for one descriptor.
struct SocketMessage : Immovable {
  SocketMessage(const std::byte* data, std::size_t size) noexcept
      : range{const_cast<std::byte*>(data), size} {
    header.msg_iov = &range;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  iovec range;
  msghdr header{};
};

}  // namespace

Result<ServerSocket> ServerSocket::open(const SocketAddress& address) {
  FERRY_TRY(Fd socket, open_socket(address));
  enable(socket, SOL_SOCKET, SO_REUSEADDR);
  remove_if_stale(address);
  SocketAddress bound;
  if (::bind(socket.get(), address.get(), address.length) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket.get(), bound.get(), &bound.length) != 0) {
    const int number = errno;
    return os_error(fmt::format("cannot listen on {}", address.to_string()), number);
  }
  return ServerSocket(std::move(socket), bound);
}

ServerSocket::ServerSocket(Fd socket, const SocketAddress& address)
    : socket_(std::move(socket)), address_(address) {
  std::error_code no_directory;
  if (!address.file().empty()) file_ = std::filesystem::absolute(address.file(), no_directory);
  if (!file_.empty()) ::lstat(file_.c_str(), &file_status_);
}

ServerSocket::~ServerSocket() {
  struct stat status{};
  if (socket_ && !file_.empty() && ::lstat(file_.c_str(), &status) == 0 &&
      status.st_dev == file_status_.st_dev && status.st_ino == file_status_.st_ino) {
    ::unlink(file_.c_str());
  }
}

Result<Fd> ServerSocket::accept(SocketAddress& peer) const {
  Fd socket(::accept4(socket_.get(), peer.get(), &peer.length, socket_flags));
  if (socket || would_block() || errno == ECONNABORTED) return socket;
  return os_error("cannot accept a connection");
}

void bind_to_interface(int socket, const std::string& name) noexcept {
  if (!name.empty())
    ::setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, name.data(),
                 static_cast<socklen_t>(name.size()));
}

namespace {

Result<Fd> start_connect_from(const SocketAddress& address, const LocalEnd* from) {
  FERRY_TRY(Fd socket, open_socket(address));
  if (from != nullptr) {
    bind_to_interface(socket.get(), from->interface);
    if (::bind(socket.get(), from->address.get(), from->address.length) != 0)
      return connect_error(errno);
  }
  if (::connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS) {
    return connect_error(errno);
  }
  return socket;
}

}  // namespace

Result<Fd> start_connect(const SocketAddress& address) {
  return start_connect_from(address, nullptr);
}

Task<Result<Fd>> connect_socket(Loop& loop, SocketAddress address, const LocalEnd* from) {
  auto started = start_connect_from(address, from);
  // A Unix socket whose backlog is full says so at once, where TCP would try again by itself.
  while (!started && started.error().error_code() == std::errc::resource_unavailable_try_again) {
    FERRY_CO_TRY(co_await sleep_until(loop, Clock::now() + std::chrono::milliseconds(10)));
    started = start_connect(address);
  }
  FERRY_CO_TRY(Fd socket, std::move(started));
  // Within one host the connection is there already.
  if (events_now(socket.get(), POLLOUT) == POLLOUT)
    co_return unless_connected_to_itself(std::move(socket));
  FERRY_CO_TRY(co_await descriptor_ready(loop, socket.get(), EPOLLOUT));
  int number = 0;
  socklen_t size = sizeof number;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &number, &size);
  if (number != 0) co_return connect_error(number);
  co_return unless_connected_to_itself(std::move(socket));
}

bool is_unix_socket(int socket) noexcept {
  int family = 0;
  socklen_t size = sizeof family;
  return ::getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family == AF_UNIX;
}

Result<ucred> peer_credentials(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return os_error("cannot tell who the peer is");
  }
  return credentials;
}

ssize_t send_with_descriptor(int socket, std::span<const std::byte> bytes,
                             int descriptor) noexcept {
  if (descriptor < 0) return ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  SocketMessage message(bytes.data(), bytes.size());
  auto* control = reinterpret_cast<cmsghdr*>(message.control.data());
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof descriptor);
  std::memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL);
}

ssize_t receive_with_descriptor(int socket, std::span<std::byte> bytes, Fd& descriptor) noexcept {
  SocketMessage message(bytes.data(), bytes.size());
  const ssize_t received = ::recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC);
  const cmsghdr* control = received > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (control != nullptr && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS &&
      control->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(control), sizeof number);
    descriptor = Fd(number);
  }
  return received;
}

}  // namespace ferry::detail
