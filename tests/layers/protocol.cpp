#include <algorithm>

#include "actors/protocol/handshake.hpp"
#include "tests/layers/session_pair.hpp"

namespace ferry::testing {
namespace {

using detail::FrameKind;
using Form = Station::Form;
using Kind = Station::Kind;

constexpr std::size_t large = 100 * kib;
const Error cancellation(Errc::cancelled, "cancelled");

bool got(const FakeReceive& receive, std::size_t size, std::uint64_t seed = 0) {
  return receive.received && has_pattern(receive.data.bytes(), size, seed);
}

}  // namespace

TEST_CASE_FIXTURE(SessionPair, "a small send is done at once and a large one after the grace") {
  CHECK(left.send(1, 8).sent);
  const auto& waiting = left.send(2, large);
  pass(Station::grace - 1us);
  CHECK_FALSE(waiting.done());
  pass(1us);
  CHECK(waiting.sent);
  CHECK(got(right.receive(2), large));
  CHECK(got(right.receive(1), 8));
  CHECK(right.session.bytes_held() == 0);
}

TEST_CASE_FIXTURE(SessionPair, "nothing is fetched ahead of receives that keep up") {
  for (std::uint64_t index = 0; index < 10; ++index) left.send(1, large, index);
  for (std::uint64_t index = 0; index < 10; ++index) {
    pass(Station::grace / 4);
    CHECK(right.session.bytes_held() == 0);
    const auto& receive = right.receive(1);
    settle();
    CHECK(got(receive, large, index));
  }
}

TEST_CASE_FIXTURE(SessionPair, "nothing is fetched behind a transfer that outlasts the grace") {
  const auto& slow = right.receive(1);
  left.send(1, mib);
  left.send(1, large);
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
  const auto& quiet = left.send(1, large);
  for (int round = 0; round < 8; ++round) {
    left.send(2, large);
    pass(Station::grace / 4);
    right.receive(2);
  }
  CHECK(quiet.sent);
}

TEST_CASE_FIXTURE(SessionPair, "a flush fetches at once and waits for the acknowledgement") {
  const auto& message = left.send(1, large);
  const auto& flush = left.flush();
  while (left.pass_frame_to(right)) {
  }
  CHECK_FALSE(flush.done());
  settle();
  CHECK(message.sent);
  CHECK(flush.sent);
  CHECK(left.session.unconfirmed() == 0);
}

TEST_CASE_FIXTURE(SessionPair, "a synchronous send waits for its match") {
  const auto& message = left.send(1, 0, 0, Kind::synchronous);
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

TEST_CASE("past the budget sends are announced and then wait and nothing is dropped") {
  constexpr std::uint64_t budget = 2 * mib;
  constexpr std::uint64_t count = 3000;
  for (const std::size_t size : {std::size_t{1000}, 20 * kib}) {
    SessionPair pair(budget);
    auto& [now, left, right] = pair;
    std::uint64_t sent = 0;
    while (left.send(1, size, sent++).sent || (pair.pass(1s), left.sends.back().sent)) {
    }
    CHECK(right.session.bytes_held() <= budget + detail::initial_credit);
    CHECK(right.session.bytes_held() >= budget * 3 / 4);

    const auto& urgent = right.receive(2);
    left.send(2, size);
    pair.settle();
    CHECK(got(urgent, size));

    while (sent < count) left.send(1, size, sent++);
    pair.pass(1s);
    CHECK(right.session.bytes_held() <= budget + detail::initial_credit);
    CHECK_FALSE(left.sends.back().done());
    for (std::uint64_t index = 0; index < count; ++index) {
      const auto& receive = right.receive(1);
      pair.settle();
      REQUIRE(got(receive, size, index));
    }
    CHECK(std::ranges::all_of(left.sends, &FakeSend::sent));
    CHECK(right.session.bytes_held() == 0);
  }
}

TEST_CASE_FIXTURE(SessionPair, "a cancel that crosses the fetch wins and the receive waits again") {
  const auto& receive = right.receive(1, Form::into, large);
  auto& withdrawn = left.send(1, large, 1);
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
  auto& dropped = right.receive(1, Form::into, 2 * mib);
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

TEST_CASE("two closers over their budgets decline instead of waiting for each other") {
  SessionPair pair(mib);
  for (Station* station : {&pair.left, &pair.right}) {
    for (int count = 0; count < 100; ++count) station->send(1, large);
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
  const auto& stuck = left.send(2, 8, 0, Kind::synchronous);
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

TEST_CASE("frames that break the protocol end the session") {
  const auto verdict_on = [](FrameKind kind, std::uint64_t word, std::size_t size,
                             int repeats = 1) {
    SessionPair pair(mib);
    const Buffer body = ok(Buffer::allocate(size));
    for (; repeats > 0 && !pair.right.ending(); --repeats) {
      pair.right.session.on_frame(detail::make_head(kind, word, size), body.bytes());
    }
    return pair.right.ending();
  };
  CHECK_FALSE(verdict_on(FrameKind::eager, 0, kib, 10));
  CHECK(verdict_on(FrameKind::eager, 0, kib, 10'000) == Errc::protocol_error);
  constexpr std::size_t announcement = sizeof(detail::Announcement) + sizeof(detail::LabelFields);
  CHECK_FALSE(verdict_on(FrameKind::announce, 0, announcement, 10));
  CHECK(verdict_on(FrameKind::announce, 0, announcement, 10'000) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::announce, 0, 3) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::chunk, 0, 8) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::fetch, 0, 8) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::taken, 0, 0) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::revoke, 0, 0) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::ack, 1, sizeof(detail::Ack)) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind{200}, 0, 0) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind{detail::paid_by_lane + 1}, 0, 8) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::lane_request, 0, 8) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::lane_release, 0, 0) == Errc::protocol_error);
  CHECK(verdict_on(FrameKind::pong, 0, 0) == Errc::protocol_error);
  CHECK_FALSE(verdict_on(FrameKind::first_optional, 0, 100));
}

TEST_CASE_FIXTURE(SessionPair, "a flush does not wait for a later message that has passed it") {
  for (int count = 0; count < 100; ++count) left.send(1, Station::eager_bytes);
  const auto& flush = left.flush();
  const auto& unmatched = left.send(Tag(1).in(Channel(1U)), 8, 0, Kind::synchronous);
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

TEST_CASE("a peer has credit beyond its share only while it sends") {
  SessionPair pair(64 * mib);
  auto& [now, left, right] = pair;
  CHECK(right.budgets.bytes.drawn() == 0);
  for (int count = 0; count < 100; ++count) {
    right.receive(1);
    left.send(1, Station::eager_bytes);
    pair.settle();
  }
  CHECK(right.budgets.bytes.drawn() > mib);
  pair.pass(1s);
  pair.pass(1s);
  CHECK(right.budgets.bytes.drawn() == 0);
  CHECK(left.credit == detail::initial_credit);
}

TEST_CASE("a large send costs no round trip on a long path, and is asked for on a short one") {
  for (const auto one_way : {10us, 10'000us}) {
    SessionPair pair(64 * mib);
    auto& [now, left, right] = pair;
    for (int count = 0; count < 20; ++count) {
      const auto& receive = right.receive(1);
      left.send(1, large);
      while (!receive.done()) {
        for (auto [from, to] : {std::pair(&left, &right), std::pair(&right, &left)}) {
          from->advance(now += one_way);
          while (from->pass_frame_to(*to)) from->advance(now);
        }
      }
      REQUIRE(got(receive, large));
    }
    CHECK((right.frames_sent[FrameKind::fetch] < 10) == (one_way > 1ms));
  }
}

TEST_CASE_FIXTURE(SessionPair,
                  "a receive is held behind a match that is not firm for a second at most") {
  const auto& first = right.receive(1);
  const auto& second = right.receive(1);
  auto& withdrawn = left.send(1, large);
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

TEST_CASE_FIXTURE(SessionPair, "a budget that stays full is reported once") {
  for (int count = 0; count < 1200; ++count) left.send(1, Station::eager_bytes);
  pass(2s);
  CHECK(right.stuck_warnings == 0);
  for (int count = 0; count < 5; ++count) pass(4s);
  CHECK(right.stuck_warnings == 1);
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

TEST_CASE_FIXTURE(SessionPair,
                  "a message that nearly fills the budget is fetched without a receive") {
  const auto& message = left.send(1, 4 * mib - kib);
  pass(Station::grace);
  CHECK(message.sent);
}

TEST_CASE("a send that the peer has acknowledged succeeds, however late the adapter is") {
  TardyAdapter adapter;
  SessionPair pair;
  pair.left.adapter = pair.right.adapter = &adapter;
  const auto& receive = pair.right.receive(1);
  const auto& message = pair.left.send(1, 100 * kib);
  pair.settle();
  CHECK(has_pattern(receive.data.bytes(), 100 * kib));
  REQUIRE_FALSE(message.done());
  pair.left.session.close(pair.now + 1h);
  pair.settle();
  CHECK(message.sent);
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
