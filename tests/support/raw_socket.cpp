#include "tests/support/raw_socket.hpp"

#include <arpa/inet.h>
#include <doctest/doctest.h>
#include <unistd.h>

namespace ferry::testing {
namespace {

int open_at(int (*action)(int, const sockaddr*, socklen_t), int port) {
  const int fd = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{
      AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
  REQUIRE(action(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  return fd;
}

}  // namespace

RawSocket RawSocket::listen() {
  const int fd = open_at(::bind, 0);
  REQUIRE(::listen(fd, 16) == 0);
  return RawSocket(fd);
}

RawSocket RawSocket::connect(const std::string& address) {
  return RawSocket(open_at(::connect, std::stoi(address.substr(address.rfind(':') + 1))));
}

RawSocket::~RawSocket() { ::close(fd_); }

RawSocket RawSocket::accept() const {
  return RawSocket(::accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC));
}

std::string RawSocket::address() const {
  sockaddr_in bound{};
  socklen_t size = sizeof bound;
  REQUIRE(::getsockname(fd_, reinterpret_cast<sockaddr*>(&bound), &size) == 0);
  return "127.0.0.1:" + std::to_string(ntohs(bound.sin_port));
}

void RawSocket::write(std::string_view bytes) const {
  REQUIRE(::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
}

std::string RawSocket::read(std::size_t size) const {
  std::string bytes(size, '\0');
  const ssize_t count = ::recv(fd_, bytes.data(), size, MSG_WAITALL);
  return bytes.substr(0, count < 0 ? 0 : static_cast<std::size_t>(count));
}

}  // namespace ferry::testing
