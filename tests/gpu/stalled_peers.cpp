// Peers that stop reading, or stop in the middle of an answer.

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
  SUBCASE("offer piece") {
    // The 4 bytes of message 0.
    frame = version_1::bytes_in(version_1::offer_piece)
                .replace(8, 1, 1, '\0')
                .replace(16, 2, "\4\0", 2);
  }
  std::string frames;
  for (int count = 0; count < 1000; ++count) frames += frame;
  for (int round = 0; round < 10'000; ++round) {
    if (::send(socket.descriptor(), frames.data(), frames.size(), MSG_NOSIGNAL) < 0) break;
  }
  check_mentions(fails(std::move(receiving).timeout(1min), Errc::protocol_error), "repl");
}

TEST_CASE_FIXTURE(ScriptedPeer, "a get to the GPU that stands still times out and ends later") {
  const Endpoint peer = ok(listener.accept());
  const auto done_frame = [](char accesses) {
    return version_1::bytes_in(version_1::done).replace(8, 1, 1, accesses);
  };
  auto opening = peer.open(ok(RegionKey::from_bytes(version_1::bytes_in(version_1::region_key))));
  await(version_1::open);
  socket.write(version_1::bytes_in(version_1::terms) + done_frame(1));
  const RemoteRegion remote = ok(std::move(opening));

  const Freed freed;
  auto getting = remote.get_into(0, own_gpu_pattern(16, 0, freed.callback()));
  await(version_1::get);
  // The message shows that the first half has arrived.
  socket.write(version_1::bytes_in(version_1::got) + version_1::bytes_in(version_1::eager_name));
  ok(peer.recv("name"));
  CHECK(fails(std::move(getting).timeout(1ms), Errc::timed_out).buffer.empty());
  CHECK_FALSE(freed.yet());
  socket.write(version_1::bytes_in(version_1::got) + done_frame(2));
  ok(peer.fence());
  freed.await();
}

}  // namespace ferry::testing
