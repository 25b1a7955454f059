#include <sys/socket.h>

#include "tests/gpu/cuda.hpp"
#include "tests/support/scripted_peer.hpp"

namespace ferry::testing {

TEST_CASE_FIXTURE(ScriptedPeer, "a peer that asks for replies and never reads them is given up") {
  const Endpoint peer = ok(listener.accept());
  auto receiving = peer.recv_into(1, ok(Buffer::allocate(4, gpu())));
  socket.write(version_1::bytes_in(version_1::announce));
  await(version_1::fetch);

  std::string frame;
  SUBCASE("unmap") { frame = version_1::bytes_in(version_1::unmap); }
  SUBCASE("lend") {
    // The 4 bytes of message 0.
    frame = version_1::bytes_in(version_1::lend).replace(8, 1, 1, '\0').replace(16, 2, "\4\0", 2);
  }
  std::string frames;
  for (int count = 0; count < 1000; ++count) frames += frame;
  for (int round = 0; round < 10'000; ++round) {
    if (::send(socket.descriptor(), frames.data(), frames.size(), MSG_NOSIGNAL) < 0) break;
  }
  check_mentions(fails(std::move(receiving).timeout(1min), Errc::protocol_error), "repl");
}

}  // namespace ferry::testing
