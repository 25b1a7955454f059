#include "core/os/hosts.hpp"

#include <unistd.h>

#include <array>
#include <climits>

#include "core/os/fd.hpp"
#include "core/os/interfaces.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Result<std::string> host_towards(const SocketAddress& peer) {
  const std::string action = "cannot find a route to " + peer.to_string();
  FERRY_TRY(const Fd socket,
            Fd::from(::socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0), action));
  SocketAddress own;
  if (::connect(socket.get(), peer.get(), peer.length) != 0 ||
      ::getsockname(socket.get(), own.get(), &own.length) != 0) {
    return os_error(action);
  }
  return host_of(own);
}

std::string with_port(const std::string& host, std::uint16_t port) {
  const bool bare_v6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_v6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

}  // namespace ferry::detail
