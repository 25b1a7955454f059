// Owners of remote memory that answer wrongly, or only in part.

#include "tests/support/scripted_peer.hpp"

namespace ferry::testing {
namespace {

struct ScriptedOwner : ScriptedPeer {
  static std::string done_frame(char accesses) {
    return version_1::bytes_in(version_1::done).replace(8, 1, 1, accesses);
  }

  [[nodiscard]] Future<RemoteRegion> open_answered_with(const std::string& answer) const {
    auto opening = peer.open(ok(RegionKey::from_bytes(version_1::bytes_in(version_1::region_key))));
    await(version_1::open);
    socket.write(answer);
    return opening;
  }

  Endpoint peer = ok(listener.accept());
  std::string terms = version_1::bytes_in(version_1::terms);
};

}  // namespace

TEST_CASE_FIXTURE(ScriptedOwner, "terms that cannot be true end the connection") {
  SUBCASE("an adapter's address on a link with no adapter") { terms[terms.size() - 16] = 1; }
  SUBCASE("rights that do not exist") { terms[24] = 4; }
  SUBCASE("a misalignment of a whole word") { terms[25] = 8; }
  fails(open_answered_with(terms + done_frame(1)), Errc::protocol_error);
}

TEST_CASE_FIXTURE(ScriptedOwner, "a timeout ends an open whose answer stops half-way") {
  fails(open_answered_with(terms.substr(0, 40)).timeout(50ms), Errc::timed_out);
  socket.write(terms.substr(40) + done_frame(1));
  CHECK(ok(open_answered_with(terms + done_frame(2))).size() == 16);
}

TEST_CASE_FIXTURE(ScriptedOwner, "a get that times out inside a frame gives its buffer back") {
  const RemoteRegion remote = ok(open_answered_with(terms + done_frame(1)));
  const std::string got = version_1::bytes_in(version_1::got);
  auto getting = remote.get_into(8, Buffer::copy_of("........"));
  await(version_1::get);
  socket.write(got.substr(0, 20));
  const RecvError failure = fails(std::move(getting).timeout(50ms), Errc::timed_out);

  auto next = remote.get(8, 8);
  await(version_1::get);
  socket.write(got.substr(20) + done_frame(2) + got + done_frame(3));
  CHECK(text_of(ok(std::move(next))) == "eight by");
  CHECK(failure.buffer.text().substr(4) == "....");
}

}  // namespace ferry::testing
