#include "actors/listener/ports.hpp"

#include "core/config/addressing.hpp"
#include "core/os/interfaces.hpp"

namespace ferry::detail {

Result<void> check_is_safe_to_listen(const Settings& settings, const SocketAddress& address) {
  if (address.is_local() || may_listen_beyond_loopback(settings)) return {};
  return make_error(Errc::unauthorized,
                    "listening on {} would let anyone on the network in: set secret or "
                    "secret_file, or else allow_unauthenticated",
                    address.to_string());
}

Result<ServerSocket> open_within_ports(const Settings& settings, const SocketAddress& address) {
  if (settings.first_worker_port == 0 || address.family() == AF_UNIX || port_of(address) != 0)
    return ServerSocket::open(address);
  for (int port = settings.first_worker_port; port <= settings.last_worker_port; ++port) {
    auto socket = ServerSocket::open(at_port(address, static_cast<std::uint16_t>(port)));
    if (socket || socket.error().error_code() != std::errc::address_in_use) return socket;
  }
  return Error(Errc::system,
               fmt::format("cannot listen on {}: every port of worker_ports, {}-{}, is in use; "
                           "widen it to one port for each listener on this host",
                           host_of(address), settings.first_worker_port, settings.last_worker_port),
               std::make_error_code(std::errc::address_in_use));
}

}  // namespace ferry::detail
