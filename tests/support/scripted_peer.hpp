#pragma once

#include <cstring>

#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"
#include "tests/support/wire_version_1.hpp"

namespace ferry::testing {

/// An endpoint whose peer the test plays, byte by byte, in wire version 1.
struct ScriptedPeer {
  ScriptedPeer() {
    socket.write(plain_handshake());
    const std::string opening = socket.read(15);
    // The hello, and then the acceptance and the link, which are empty.
    static_cast<void>(socket.read(static_cast<unsigned char>(opening[13]) + 4U));
  }

  /// Reads up to the next frame of the same kind as a recording.
  void await(std::string_view digits) const {
    while (true) {
      const std::string head = socket.read(16);
      REQUIRE(head.size() == 16);
      std::uint32_t size = 0;
      std::memcpy(&size, head.data(), 3);
      if (size > 0) static_cast<void>(socket.read(size));
      if (head[3] == version_1::bytes_in(digits)[3]) return;
    }
  }

  Node node{{"log_level", "off"}, {"close_timeout", "100ms"}, {"heartbeat_timeout", "1min"}};
  Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  RawSocket socket = RawSocket::connect(listener.address());
};

}  // namespace ferry::testing
