#include <algorithm>

#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {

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
      left.send(1, large_size);
      while (!receive.done()) {
        for (auto [from, to] : {std::pair(&left, &right), std::pair(&right, &left)}) {
          from->advance(now += one_way);
          while (from->pass_frame_to(*to)) from->advance(now);
        }
      }
      REQUIRE(got(receive, large_size));
    }
    CHECK((right.frames_sent[detail::FrameKind::fetch] < 10) == (one_way > 1ms));
  }
}

TEST_CASE_FIXTURE(SessionPair, "a budget that stays full is reported once") {
  for (int count = 0; count < 1200; ++count) left.send(1, Station::eager_bytes);
  pass(2s);
  CHECK(right.stuck_warnings == 0);
  for (int count = 0; count < 5; ++count) pass(4s);
  CHECK(right.stuck_warnings == 1);
}

TEST_CASE_FIXTURE(SessionPair,
                  "a message that nearly fills the budget is fetched without a receive") {
  const auto& message = left.send(1, 4 * mib - kib);
  pass(Station::grace);
  CHECK(message.sent);
}

}  // namespace ferry::testing
