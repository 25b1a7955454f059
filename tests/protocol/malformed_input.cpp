#include "protocol/handshake/handshake.hpp"
#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {

using detail::FrameKind;

TEST_CASE("frames that break the protocol end the session") {
  const auto ending_after = [](FrameKind kind, std::uint64_t word, std::size_t size,
                               int repeats = 1) {
    SessionPair pair(mib);
    const Buffer body = ok(Buffer::allocate(size));
    for (; repeats > 0 && !pair.right.ending(); --repeats) {
      pair.right.session.on_frame(detail::make_head(kind, word, size), body.bytes());
    }
    return pair.right.ending();
  };
  CHECK_FALSE(ending_after(FrameKind::eager, 0, kib, 10));
  CHECK(ending_after(FrameKind::eager, 0, kib, 10'000) == Errc::protocol_error);
  constexpr std::size_t announcement = sizeof(detail::Announcement) + sizeof(detail::LabelFields);
  CHECK_FALSE(ending_after(FrameKind::announce, 0, announcement, 10));
  CHECK(ending_after(FrameKind::announce, 0, announcement, 10'000) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::announce, 0, 3) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::chunk, 0, 8) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::fetch, 0, 8) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::taken, 0, 0) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::revoke, 0, 0) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::ack, 1, sizeof(detail::Ack)) == Errc::protocol_error);
  CHECK(ending_after(FrameKind{200}, 0, 0) == Errc::protocol_error);
  CHECK(ending_after(FrameKind{detail::paid_by_lane + 1}, 0, 8) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::lane_request, 0, 8) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::lane_release, 0, 0) == Errc::protocol_error);
  CHECK(ending_after(FrameKind::pong, 0, 0) == Errc::protocol_error);
  CHECK_FALSE(ending_after(FrameKind::first_optional, 0, 100));
}

TEST_CASE("a handshake is checked byte by byte") {
  const std::string preamble = detail::encode_preamble(detail::Guard::open);
  for (std::size_t size = 0; size <= preamble.size(); ++size)
    ok(detail::check_preamble(preamble.substr(0, size)));
  check_mentions(fails(detail::check_preamble("G"), Errc::protocol_error), "not Ferry");
  ok(detail::check_preamble(preamble.substr(0, 8) + std::string("\1\0\7\0", 4)));
  check_mentions(fails(detail::check_preamble(preamble.substr(0, 8) + std::string("\3\0\7\0", 4)),
                       Errc::protocol_error),
                 "versions 3 to 7");

  const detail::Hello hello{
      detail::Hello::Purpose::messages, {1, 2}, 3s, {"shm", "tcp"}, {3, 4}, "hi", false, {}, false};
  const std::string message = encode(hello);
  for (std::size_t size = 0; size < message.size(); ++size) {
    fails(detail::decode_hello(message.substr(0, size), {}), Errc::protocol_error);
  }
  const std::string of_version_1 = message.substr(0, message.size() - 5);
  CHECK(ok(detail::decode_hello(of_version_1, {1, 1})).grants_share);
  const detail::Hello decoded = ok(detail::decode_hello(message + "a later version's fields", {}));
  CHECK_FALSE(decoded.grants_share);
  CHECK(decoded.context == hello.context);
  CHECK(decoded.heartbeat_timeout == 3s);
  CHECK(decoded.transports == hello.transports);
}

}  // namespace ferry::testing
