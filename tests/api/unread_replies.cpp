#include <sys/socket.h>

#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing {

TEST_CASE("a peer that pings without reading the answers is given up") {
  const Node node({{"log_level", "off"}, {"heartbeat_timeout", "1min"}});
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  const RawSocket socket = RawSocket::connect(listener.address());
  // Version 2 in the preamble, a hello that is longer by its range and a flag, and no "ready".
  std::string handshake = plain_handshake();
  handshake[10] = 2;
  handshake[13] += 5;
  socket.write(handshake.replace(handshake.size() - 4, 2, std::string("\1\0\2\0\1", 5)));
  const Endpoint peer = ok(listener.accept());

  constexpr char ping = 40;
  std::string pings(64 * kib, '\0');
  for (std::size_t kind_at = 3; kind_at < pings.size(); kind_at += 16) pings[kind_at] = ping;
  for (int round = 0; round < 2000; ++round) {
    if (::send(socket.descriptor(), pings.data(), pings.size(), MSG_NOSIGNAL) < 0) break;
  }
  check_mentions(fails(peer.recv(1).timeout(1min), Errc::protocol_error), "replies unread");
}

}  // namespace ferry::testing
