#include <algorithm>

#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {

TEST_CASE_FIXTURE(SessionPair, "a flush fetches at once and waits for the acknowledgement") {
  const auto& message = left.send(1, large_size);
  const auto& flush = left.flush();
  while (left.pass_frame_to(right)) {
  }
  CHECK_FALSE(flush.done());
  settle();
  CHECK(message.sent);
  CHECK(flush.sent);
  CHECK(left.session.unconfirmed() == 0);
}

TEST_CASE("two closers over their budgets decline instead of waiting for each other") {
  SessionPair pair(mib);
  for (Station* station : {&pair.left, &pair.right}) {
    for (int count = 0; count < 100; ++count) station->send(1, large_size);
    station->session.close(pair.now + 1h);
  }
  pair.settle();
  for (const Station* station : {&pair.left, &pair.right}) {
    CHECK(station->ending() == Errc::closed);
    const auto declined = std::ranges::count(station->sends, Errc::peer_closed, &FakeSend::error);
    CHECK(declined > 80);
    CHECK(declined < 100);
    CHECK(station->session.unconfirmed() == declined);
  }
}

TEST_CASE_FIXTURE(SessionPair, "a close gives up at its deadline and knows what is unconfirmed") {
  left.send(1, 8);
  const auto& stuck = left.send(2, 8, 0, Station::Kind::synchronous);
  left.send(3, 8);
  left.session.close(now + 5s);
  pass(5s - 1ns);
  CHECK_FALSE(left.ending());
  pass(1ns);
  CHECK(left.session.close_timed_out());
  CHECK(left.session.unconfirmed() == 1);
  CHECK(stuck.error == Errc::closed);
  CHECK(right.ending() == Errc::peer_lost);
  CHECK(got(right.receive(3), 8));
  CHECK(right.receive(2).error == Errc::peer_lost);
}

TEST_CASE_FIXTURE(SessionPair, "a flush does not wait for a later message that has passed it") {
  for (int count = 0; count < 100; ++count) left.send(1, Station::eager_bytes);
  const auto& flush = left.flush();
  const auto& unmatched = left.send(Tag(1).in(Channel(1U)), 8, 0, Station::Kind::synchronous);
  settle();
  CHECK(flush.sent);
  CHECK_FALSE(unmatched.done());
}

TEST_CASE("small messages that keep the link full hold back no flush and no payload") {
  SessionPair pair(64 * mib);
  auto& [now, left, right] = pair;
  const auto flood = [&pair](int rounds) {
    for (; rounds > 0; --rounds) {
      pair.left.send(1, Station::eager_bytes);
      pair.right.receive(1);
      pair.left.pass_frame_to(pair.right);
      pair.right.pass_frame_to(pair.left);
      pair.left.advance(pair.now);
      pair.right.advance(pair.now);
    }
  };
  for (int count = 0; count < 30; ++count) left.send(1, Station::eager_bytes);
  const auto& flush = left.flush();
  flood(200);
  CHECK(flush.sent);
  const auto& receive = right.receive(Tag(1).in(Channel(1U)));
  left.send(Tag(1).in(Channel(1U)), 20 * kib);
  flood(1000);
  CHECK(got(receive, 20 * kib));
}

TEST_CASE_FIXTURE(SessionPair, "arrivals are confirmed without a flush") {
  left.send(1, 8);
  settle();
  CHECK(left.session.unconfirmed() == 1);
  pass(50ms);
  CHECK(left.session.unconfirmed() == 0);
}

TEST_CASE_FIXTURE(SessionPair, "a flush just before a close succeeds") {
  const auto& flush = left.flush();
  left.session.close(now + 1h);
  while (left.pass_frame_to(right)) {
  }
  right.pass_frame_to(left);
  left.session.advance(now);
  settle();
  CHECK(flush.sent);
  CHECK(left.ending() == Errc::closed);
}

}  // namespace ferry::testing
