#include <algorithm>
#include <map>
#include <random>

#include "tests/protocol/session_pair.hpp"

namespace ferry::testing {
namespace {

/// Random traffic in both directions, with splits, delays and cancels, and then a close or a cut.
/// Each message's tag is its number on its side, and is also the seed of its bytes.
class Schedule {
 public:
  explicit Schedule(std::uint64_t seed)
      : random_(seed),
        budget_(seed % 2 == 0 ? 256 * kib : 4 * mib),
        pair_(budget_),
        cancels_(seed % 3 == 0) {}

  void run() {
    for (std::size_t steps = below(16) == 0 ? 2000 : below(200); steps > 0; --steps) {
      below(2) == 0 ? act(pair_.left, pair_.right) : act(pair_.right, pair_.left);
      if (pair_.left.session.bytes_held() >
          budget_ + std::max(budget_ / 10, detail::initial_credit))
        FAIL("it holds more than its budget");
    }
    const bool cut = below(4) == 0;
    if (cut) {
      const Error lost(Errc::peer_lost, "the link was cut");
      pair_.left.session.on_broken(lost);
      pair_.left.outbox.resize(below(pair_.left.outbox.size() + 1));
      pair_.settle();
    }
    // With a receive for everything, a close must deliver everything.
    for (auto [station, other] :
         {std::pair(&pair_.left, &pair_.right), std::pair(&pair_.right, &pair_.left)}) {
      for (std::size_t count = 0; count < other->sends.size(); ++count) station->receive(any_tag);
    }
    pair_.left.session.close(pair_.now + 1h);
    if (below(2) == 0) pair_.right.session.close(pair_.now + 1h);
    pair_.settle();
    check(pair_.left, pair_.right, cut);
    check(pair_.right, pair_.left, cut);
  }

  [[nodiscard]] std::uint64_t taken_directly() const { return pair_.left.taken_directly; }
  [[nodiscard]] bool has_paced() const { return pair_.left.paced_chunks > 0; }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  void act(Station& station, Station& other) {
    switch (below(16)) {
      case 0:
      case 1:
      case 2: return send(station);
      case 3:
        below(2) == 0 ? station.receive(any_tag) : station.receive_from(other, any_tag);
        return;
      case 4: station.receive(any_tag, Station::Form::into, 40 * kib); return;
      case 5:
        if (below(8) == 0) station.flush();
        if (FakeSend* send = cancels_ ? recent_pending(station.sends) : nullptr)
          station.session.cancel(*send, cancellation);
        return;
      case 6:
        if (FakeReceive* receive = recent_pending(station.receives))
          station.mailbox.cancel(*receive, cancellation);
        return;
      case 7: pair_.now += below(1000) * 1us; return;
      case 8:
      case 9: station.advance(pair_.now); return;
      case 10: station.pass_half_a_frame_to(other); return;
      case 11:
        if (below(16) == 0) station.short_of_memory = !station.short_of_memory;
        [[fallthrough]];
      default: station.pass_frame_to(other);
    }
  }

  void send(Station& station) {
    const std::array sizes{std::size_t{0}, below(100), below(Station::eager_bytes + 2),
                           below(40 * kib)};
    const std::uint64_t number = station.sends.size();
    const std::size_t size = sizes_[{&station, number}] = sizes.at(below(sizes.size()));
    station.send(number, size, number,
                 below(10) == 0 ? Station::Kind::synchronous : Station::Kind::message);
  }

  template <class Operation>
  Operation* recent_pending(std::deque<Operation>& all) {
    if (all.empty()) return nullptr;
    Operation& picked = all[all.size() - 1 - below(std::min<std::size_t>(all.size(), 8))];
    return picked.done() ? nullptr : &picked;
  }

  void check(const Station& from, const Station& to, bool cut) const {
    REQUIRE((cut ? from.ending() == Errc::peer_lost
                 : from.ending() == Errc::closed || from.ending() == Errc::peer_closed));
    CHECK((cut || from.session.unconfirmed() == 0));
    CHECK(to.session.bytes_held() == 0);
    CHECK(std::ranges::all_of(from.sends, [cut](const FakeSend& send) {
      return send.sent || send.error == Errc::cancelled || (cut && send.error == Errc::peer_lost);
    }));
    CHECK(std::ranges::all_of(to.receives, &FakeReceive::done));

    std::vector<std::uint64_t> received;
    for (const FakeReceive& receive : to.receives) {
      if (!receive.received) continue;
      const std::uint64_t number = received.emplace_back(receive.envelope().tag.value());
      REQUIRE(has_pattern(receive.data.bytes(), sizes_.at({&from, number}), number));
    }
    REQUIRE(std::ranges::adjacent_find(received, std::greater_equal()) == received.end());

    // After a cut, only a flush that had succeeded promises anything.
    std::vector<std::uint64_t> sent;
    std::vector<std::uint64_t> promised;
    for (std::uint64_t number = 0; number < from.sends.size(); ++number) {
      if (!from.sends[number].sent) continue;
      from.sends[number].is_message() ? sent.push_back(number) : void(promised = sent);
    }
    CHECK(std::ranges::includes(sent, received));
    CHECK(std::ranges::includes(received, cut ? promised : sent));
  }

  std::mt19937_64 random_;
  std::uint64_t budget_;
  SessionPair pair_;
  bool cancels_;
  std::map<std::pair<const Station*, std::uint64_t>, std::size_t> sizes_;
};

}  // namespace

TEST_CASE("random schedules deliver each message once and in order") {
  bool any_paced = false;
  for_each_schedule([&any_paced](std::uint64_t seed) {
    Schedule schedule(seed);
    schedule.run();
    any_paced |= schedule.has_paced();
  });
  CHECK(any_paced);
}

TEST_CASE("the schedules take messages straight from the link") {
  std::uint64_t taken = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Schedule schedule(seed);
    schedule.run();
    taken += schedule.taken_directly();
  }
  CHECK(taken > 10);
}

}  // namespace ferry::testing
