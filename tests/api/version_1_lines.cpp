// Ferry as the dialler of a version 1 peer, and that version's heartbeat lines in both roles.

#include <sys/socket.h>

#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"
#include "tests/support/wire_version_1.hpp"

namespace ferry::testing {
namespace {

using version_1::bytes_in;

const Options with_short_timeout{
    {"log_level", "off"}, {"close_timeout", "100ms"}, {"heartbeat_timeout", "500ms"}};

/// Reads a preamble that offers version 1, and returns the hello behind it.
std::string read_hello(const RawSocket& socket) {
  const std::string opening = socket.read(15);
  REQUIRE(opening.starts_with(bytes_in(version_1::handshake).substr(0, 10)));
  return socket.read(static_cast<unsigned char>(opening.at(13)));
}

/// Answers twenty of Ferry's beats, which take two of its timeouts.
void exchange_beats(const RawSocket& line) {
  for (int beats = 0; beats < 20; ++beats) {
    REQUIRE(line.read(1).size() == 1);
    line.write({"\0", 1});
  }
}

/// Ferry has dialled the recorded bytes, and waits for its line.
struct RecordedAcceptor {
  RecordedAcceptor() {
    CHECK(read_hello(socket).at(0) == 1);
    socket.write(bytes_in(version_1::acceptor_hello));
  }

  static void answer_line(const RawSocket& line) {
    CHECK(read_hello(line).at(0) == 2);
    line.write(bytes_in(version_1::acceptor_line_hello));
  }

  Endpoint finish(const RawSocket& line) {
    answer_line(line);
    socket.write(bytes_in(version_1::acceptor_welcome));
    CHECK(socket.read(4) == std::string(4, '\0'));
    return ok(std::move(connecting));
  }

  /// Reads frames up to the recorded one. Each must be of a kind that version 1 knows.
  void expect_frame(std::string_view digits) const {
    for (std::string frame; frame != bytes_in(digits);) {
      frame = socket.read(16);
      REQUIRE((frame.size() == 16 && frame[3] >= 1 && frame[3] <= 35));
      if (frame[0] != 0) frame += socket.read(static_cast<unsigned char>(frame[0]));
    }
  }

  Node node{with_short_timeout};
  RawSocket listening = RawSocket::listen();
  Future<Endpoint> connecting = node.worker.connect(listening.address());
  RawSocket socket = listening.accept();
};

}  // namespace

TEST_CASE_FIXTURE(RecordedAcceptor, "version 1's acceptor is dialled, with a line for heartbeats") {
  const RawSocket line = listening.accept();
  const Endpoint peer = finish(line);
  exchange_beats(line);
  ok(peer.send_copy("name", "named"));
  expect_frame(version_1::eager_name);
  socket.write(bytes_in(version_1::eager_name));
  CHECK(text_of(ok(peer.recv("name"))) == "named");
  check_mentions(fails(peer.recv(1).timeout(20s), Errc::peer_lost), "no heartbeat");
}

TEST_CASE_FIXTURE(RecordedAcceptor, "version 1's line is dialled again when it is lost") {
  const RawSocket line = listening.accept();
  const Endpoint peer = finish(line);
  SUBCASE("by a reset") { ::shutdown(line.descriptor(), SHUT_RDWR); }
  SUBCASE("in silence") {}
  const RawSocket second = listening.accept();
  answer_line(second);
  exchange_beats(second);
  CHECK(peer.is_open());
}

TEST_CASE_FIXTURE(RecordedAcceptor, "version 1's messages keep a connection that has no line") {
  const RawSocket line = listening.accept();
  const Endpoint peer = finish(line);
  for (const RawSocket* each : {&std::as_const(listening), &line})
    ::shutdown(each->descriptor(), SHUT_RDWR);
  for (int round = 0; round < 30; ++round) {
    socket.write(bytes_in(version_1::eager_name));
    ok(peer.recv("name"));
    fails(peer.recv(1).timeout(50ms), Errc::timed_out);
  }
  fails(peer.recv(1).timeout(20s), Errc::peer_lost);
}

TEST_CASE("version 1's dialler gets heartbeats on its line, and is lost when its own stop") {
  const Node node(with_short_timeout);
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  std::string opening = bytes_in(version_1::handshake);
  const RawSocket socket = RawSocket::connect(listener.address());
  socket.write(opening);
  const RawSocket line = RawSocket::connect(listener.address());
  // The same hello with the purpose of a line, and none of the messages behind it.
  opening.at(15) = 2;
  line.write(opening.substr(0, opening.size() - 4));
  CHECK(read_hello(line).at(0) == 2);
  const Endpoint peer = ok(listener.accept());
  exchange_beats(line);
  CHECK(peer.is_open());
  check_mentions(fails(peer.recv(1).timeout(20s), Errc::peer_lost), "no heartbeat");
}

}  // namespace ferry::testing
