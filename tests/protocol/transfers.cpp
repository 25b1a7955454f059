#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {

TEST_CASE_FIXTURE(SessionPair, "a small send is done at once and a large one after the grace") {
  CHECK(left.send(1, 8).sent);
  const auto& waiting = left.send(2, large_size);
  pass(Station::grace - 1us);
  CHECK_FALSE(waiting.done());
  pass(1us);
  CHECK(waiting.sent);
  CHECK(got(right.receive(2), large_size));
  CHECK(got(right.receive(1), 8));
  CHECK(right.session.bytes_held() == 0);
}

TEST_CASE_FIXTURE(SessionPair, "nothing is fetched ahead of receives that keep up") {
  for (std::uint64_t index = 0; index < 10; ++index) left.send(1, large_size, index);
  for (std::uint64_t index = 0; index < 10; ++index) {
    pass(Station::grace / 4);
    CHECK(right.session.bytes_held() == 0);
    const auto& receive = right.receive(1);
    settle();
    CHECK(got(receive, large_size, index));
  }
}

TEST_CASE_FIXTURE(SessionPair, "nothing is fetched behind a transfer that outlasts the grace") {
  const auto& slow = right.receive(1);
  left.send(1, mib);
  left.send(1, large_size);
  while (!slow.done()) {
    now += Station::grace / 4;
    left.advance(now);
    left.pass_frame_to(right);
    right.advance(now);
    right.pass_frame_to(left);
  }
  CHECK(right.session.bytes_held() == 0);
}

TEST_CASE_FIXTURE(SessionPair, "a busy tag does not keep a quiet one from being fetched") {
  const auto& quiet = left.send(1, large_size);
  for (int round = 0; round < 8; ++round) {
    left.send(2, large_size);
    pass(Station::grace / 4);
    right.receive(2);
  }
  CHECK(quiet.sent);
}

TEST_CASE_FIXTURE(SessionPair, "a synchronous send waits for its match") {
  const auto& message = left.send(1, 0, 0, Station::Kind::synchronous);
  const auto& flush = left.flush();
  pass(1h);
  CHECK_FALSE(message.done());
  CHECK_FALSE(flush.done());
  const auto& receive = right.receive(1);
  settle();
  CHECK(got(receive, 0));
  CHECK(message.sent);
  CHECK(flush.sent);
}

TEST_CASE_FIXTURE(SessionPair, "a small message passes a large payload that is moving") {
  const auto& big = right.receive(1);
  const auto& small = right.receive(2);
  left.send(1, mib);
  left.pass_frame_to(right);
  right.pass_frame_to(left);
  left.advance(now);
  left.send(2, 8);
  while (!small.done()) {
    left.pass_frame_to(right);
    left.advance(now);
  }
  CHECK_FALSE(big.done());
  settle();
  CHECK(got(big, mib));
}

TEST_CASE_FIXTURE(SessionPair, "a cancel that crosses the fetch wins and the receive waits again") {
  const auto& receive = right.receive(1, Station::Form::into, large_size);
  auto& withdrawn = left.send(1, large_size, 1);
  left.pass_frame_to(right);
  left.session.cancel(withdrawn, cancellation);
  CHECK(withdrawn.error == Errc::cancelled);
  settle();
  CHECK_FALSE(receive.done());
  left.send(1, 8, 2);
  left.flush();
  settle();
  CHECK(got(receive, 8, 2));
  CHECK(left.session.unconfirmed() == 0);
}

TEST_CASE_FIXTURE(SessionPair, "cancelling loses once the payload moves") {
  auto& receive = right.receive(1);
  auto& message = left.send(1, mib);
  left.pass_frame_to(right);
  right.pass_frame_to(left);
  left.session.cancel(message, cancellation);
  right.mailbox.cancel(receive, cancellation);
  settle();
  CHECK(message.sent);
  CHECK(got(receive, mib));
}

TEST_CASE_FIXTURE(SessionPair,
                  "a receive dropped in mid-transfer leaves its message in its place") {
  auto& dropped = right.receive(1, Station::Form::into, 2 * mib);
  left.send(1, mib, 1);
  left.send(1, 8, 2);
  for (int step = 0; step < 20; ++step) {
    left.pass_frame_to(right);
    right.pass_frame_to(left);
    left.advance(now);
  }
  REQUIRE_FALSE(dropped.done());
  right.mailbox.abandon(dropped, cancellation);
  const auto& first = right.receive(1);
  const auto& second = right.receive(1);
  settle();
  CHECK(got(first, mib, 1));
  CHECK(got(second, 8, 2));
}

TEST_CASE_FIXTURE(SessionPair,
                  "a receive is held behind a match that is not firm for a second at most") {
  const auto& first = right.receive(1);
  const auto& second = right.receive(1);
  auto& withdrawn = left.send(1, large_size);
  left.send(1, 8);
  while (left.pass_frame_to(right)) right.advance(now);
  CHECK_FALSE(second.done());
  right.advance(now + 1s);
  CHECK(got(second, 8));
  // The next message would be out of order for it.
  left.session.cancel(withdrawn, cancellation);
  settle();
  CHECK(first.error == Errc::cancelled);
}

}  // namespace ferry::testing
