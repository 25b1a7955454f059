#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {
namespace {

/// A payload that has been fetched, and whose sender has yet to take a turn.
struct FetchedPayload : SessionPair {
  static constexpr std::size_t size = 3 * mib;

  explicit FetchedPayload(std::uint16_t version = 2)
      : SessionPair(4 * mib, {version}), receive(right.receive(1)) {
    left.send(1, size);
    left.pass_frame_to(right);
    right.pass_frame_to(left);
  }

  std::uint64_t chunks() { return left.frames_sent[detail::FrameKind::chunk]; }

  void send_small_messages() {
    for (int count = 0; count < 2; ++count) left.send(2, 8);
  }

  /// The link takes all that is sent, and no answer comes back.
  void run_unanswered() {
    while (left.advance(now) || left.pass_frame_to(right)) {
    }
  }

  const FakeReceive& receive;
};

}  // namespace

TEST_CASE_FIXTURE(FetchedPayload, "beside small messages only two chunks are unread at a time") {
  send_small_messages();
  left.advance(now);
  CHECK(chunks() == 1);
  run_unanswered();
  CHECK(chunks() == 2);
  right.pass_frame_to(left);
  run_unanswered();
  CHECK(chunks() == 3);
}

TEST_CASE_FIXTURE(FetchedPayload, "pacing ends soon after the last small message") {
  send_small_messages();
  settle();
  CHECK(got(receive, size));
  CHECK(left.paced_chunks > 0);
  CHECK(left.paced_chunks < chunks() / 4);
}

TEST_CASE_FIXTURE(FetchedPayload, "a paced payload keeps its lowest rate if no pong ever comes") {
  const detail::TimePoint start = now;
  send_small_messages();
  for (run_unanswered(); !receive.done(); run_unanswered()) now = left.session.deadline();
  CHECK(got(receive, size));
  CHECK(now - start <= size * 1ns);
  CHECK(left.paced_chunks == 2);
}

TEST_CASE_FIXTURE(FetchedPayload, "a paced sender whose turns are long makes up for that") {
  send_small_messages();
  left.advance(now);
  while (left.pass_frame_to(right)) {
  }
  now += 1ms;
  left.advance(now);
  CHECK(left.outbox.size() == Station::link_capacity);
}

TEST_CASE_FIXTURE(SessionPair, "payloads are not paced for earlier messages or for their headers") {
  for (int count = 0; count < 10; ++count) left.send(2, 8);
  for (int count = 0; count < 4; ++count) {
    right.receive(1);
    left.send(2, 8);
    left.send(1, large_size);
  }
  settle();
  CHECK(got(right.receives.back(), large_size));
  CHECK(left.paced_chunks == 0);
}

TEST_CASE("a version 1 peer gets one chunk in a turn beside small messages, and no ping") {
  FetchedPayload pair(1);
  pair.send_small_messages();
  pair.left.advance(pair.now);
  CHECK(pair.chunks() == 1);
  pair.run_unanswered();
  CHECK(got(pair.receive, FetchedPayload::size));
  CHECK(pair.left.paced_chunks == 0);
}

TEST_CASE_FIXTURE(SessionPair, "a pong for no paced chunk breaks the protocol") {
  left.session.on_frame(make_head(detail::FrameKind::pong, detail::Pacer::ping_word), {});
  CHECK(left.ending() == Errc::protocol_error);
}

}  // namespace ferry::testing
