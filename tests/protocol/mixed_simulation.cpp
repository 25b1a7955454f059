#include <algorithm>
#include <bitset>
#include <random>

#include "tests/protocol/simulated_application.hpp"
#include "tests/protocol/simulated_call_streams.hpp"

namespace ferry::testing {
namespace {

/// Every kind of traffic at once in both directions, with a tiny budget, slow and stopped
/// consumers, delays, cancels and timeouts; and then a close or the loss of the socket.
class MixedSchedule {
 public:
  explicit MixedSchedule(std::uint64_t seed, bool with_call_streams = true)
      : random_(seed),
        version_(below(8) == 0 ? 1 : 2),
        pair_(budget, {version_, version_ == 1 || below(16) != 0, true}),
        delay_(below(4) == 0 ? 3ms : 0ms),
        cancels_(below(3) == 0),
        left_(pair_.left, right_.application),
        right_(pair_.right, left_.application) {
    // Version 1 has no lanes, so a consumer that stops there may stop all.
    for (std::size_t flow = 0; flow < flow_count && version_ > 1; ++flow)
      stopped_[flow] = below(4) == 0;
    if (with_call_streams && version_ > 1) {
      call_streams_.emplace_back(pair_.left, pair_.right, seed);
      call_streams_.emplace_back(pair_.right, pair_.left, ~seed);
    }
    pair_.settle();
  }

  void run() {
    floods_left_ = below(8) == 0 ? 1 + below(4) : 0;
    for (std::size_t steps = floods_left_ > 0 ? 300 : below(150); steps > 0; --steps) {
      below(2) == 0 ? act(left_, right_) : act(right_, left_);
      if (!call_streams_.empty() && steps % 3 == 0) call_streams_.at(steps % 2).act();
      check_memory();
    }
    const bool cut = below(4) == 0;
    if (!cut || below(2) == 0) {
      run_until_idle();
      check_progress(left_, right_);
      check_progress(right_, left_);
      for (const auto& streams : call_streams_) streams.check_progress();
    }
    if (cut) {
      pair_.left.session.on_broken({Errc::peer_lost, "the link was cut"});
      pair_.left.outbox.resize(below(pair_.left.outbox.size() + 1));
    }
    stopped_.reset();
    run_until_idle();
    for (auto& streams : call_streams_) streams.drop_readers();
    if (!call_streams_.empty()) run_until_idle();
    pair_.left.session.close(pair_.now + 1h);
    run_until_idle();
    check_ending(left_, right_, cut);
    check_ending(right_, left_, cut);
  }

 private:
  using Application = SimulatedApplication;
  using Verb = detail::RemoteAccess::Verb;

  static constexpr std::uint64_t budget = 256 * kib;
  static constexpr std::size_t slot_size = 10 * kib;
  static constexpr std::size_t slots = 4;

  /// Each put has a slot of the peer's region to itself, and the gets read the one behind those.
  struct Side {
    Side(Station& its_station, const Application& peer)
        : station(its_station), application(its_station, peer) {
      const auto key = station.keys[{}] = std::make_shared<detail::IssuedKey>();
      key->region = std::make_shared<FakeRegion>(memory.bytes());
      key->memory = memory.bytes();
      key->rights = Rights::read_write;
      station.session.accesses().submit(open_request);
    }
    ~Side() { station.session.abort(station.session.closed_here()); }

    Station& station;
    Buffer memory = pattern((slots + 1) * slot_size);
    detail::ImportedKey imported;
    FakeAccess open_request{imported};
    std::deque<FakeAccess> puts;
    std::deque<FakeAccess> gets;
    Application application;

    /// Each flush, with how many messages and puts came before it.
    std::vector<std::tuple<const FakeSend*, std::size_t, std::size_t>> flushes;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  Flow any_flow() { return static_cast<Flow>(below(flow_count)); }
  [[nodiscard]] bool is_stopped(Flow flow) const { return stopped_[Application::index_of(flow)]; }

  bool consume(Side& side, Flow flow) {
    return is_stopped(flow) ? side.application.consume_nothing(flow)
                            : side.application.consume(flow, below(16) == 0);
  }

  void act(Side& side, Side& other) {
    Station& station = side.station;
    switch (below(16)) {
      case 0:
      case 1:
        return send(side, any_flow(), below(3) == 0 ? below(Application::largest) : below(100));
      case 2: return floods_left_ > 0 && below(4) == 0 ? flood(side) : access(side);
      case 3:
      case 4:
      case 5: consume(side, any_flow()); return;
      case 6: return cancels_ ? cancel(side) : void();
      case 7: pair_.now += below(64) == 0 ? 1s : below(1000) * 1us; return;
      case 8:
      case 9: station.advance(pair_.now); return;
      case 10: station.pass_half_a_frame_to(other.station); return;
      case 11: station.receive_reply_from(other.station); return;
      default: pair_.now += delay_; station.pass_frame_to(other.station);
    }
  }

  void send(Side& side, Flow flow, std::size_t size) {
    const bool is_call =
        Application::has_handler(flow) && !Application::is_actor(flow) && below(4) != 0;
    const auto calls_back = static_cast<std::uint32_t>(is_call && version_ > 1 ? below(3) : 0);
    const bool synchronous = flow <= Flow::channel_1 && below(10) == 0;
    side.application.send(flow, size,
                          synchronous ? Station::Kind::synchronous : Station::Kind::message,
                          is_call, calls_back);
  }

  // Enough to use up the bytes and the announcements.
  void flood(Side& side) {
    --floods_left_;
    const Flow flow = any_flow();
    const std::size_t size = Station::eager_bytes - 100 + below(200);
    for (std::size_t count = 100 + below(100); count > 0; --count) send(side, flow, size);
  }

  void access(Side& side) {
    detail::Session& session = side.station.session;
    const std::size_t choice = below(8);
    if (choice == 0 && side.puts.size() < slots) {
      const std::size_t slot = side.puts.size();
      session.accesses().submit(side.puts.emplace_back(Verb::put, side.imported, slot * slot_size,
                                                       pattern(slot_size, slot + 1)));
    } else if (choice == 1) {
      session.accesses().submit(side.gets.emplace_back(Verb::get, side.imported, slots * slot_size,
                                                       ok(Buffer::allocate(slot_size))));
    } else if (choice == 2) {
      side.station.send(0, 0, 0, Station::Kind::fence);
    } else if (choice == 3) {
      side.flushes.emplace_back(&side.station.flush(), side.application.sent.size(),
                                side.puts.size());
    }
  }

  // A receive that gives its message back is the newest, or a later one could have passed it.
  void cancel(Side& side) {
    const Error reason(Errc::cancelled, "cancelled");
    Station& station = side.station;
    auto& sent = side.application.sent;
    if (below(2) == 0 && !sent.empty()) {
      const auto& message = sent[sent.size() - 1 - below(std::min<std::size_t>(sent.size(), 8))];
      if (message.send->done() || message.reply != nullptr) return;
      station.session.cancel(*message.send, reason);
      if (!message.send->done() && below(2) == 0) station.session.give_up(*message.send, reason);
      return;
    }
    const auto& receives = side.application.receives.at(below(flow_count));
    if (receives.empty() || receives.back()->done()) return;
    station.mailbox.cancel(*receives.back(), reason);
    if (!receives.back()->done() && below(2) == 0)
      REQUIRE(station.mailbox.give_up(*receives.back(), reason));
  }

  void run_until_idle() {
    for (int quiet_rounds = 0; quiet_rounds < 3;) {
      bool busy = false;
      for (std::size_t flow = 0; flow < flow_count; ++flow) {
        for (Side* side : {&left_, &right_}) {
          while (consume(*side, static_cast<Flow>(flow))) busy = true;
        }
      }
      for (auto& streams : call_streams_) busy |= streams.read_all();
      for (auto [from, to] :
           {std::pair(&pair_.left, &pair_.right), std::pair(&pair_.right, &pair_.left)}) {
        busy |= from->advance(pair_.now);
        while (from->pass_frame_to(*to)) busy = true;
      }
      check_memory();
      quiet_rounds = busy ? 0 : quiet_rounds + 1;
      pair_.now += busy ? delay_ : 1100ms;
    }
  }

  // Past the budget lie a window of credit, the lanes' reserve, and one message for each
  // consumer.
  void check_memory() const {
    constexpr std::uint64_t one_each = flow_count * detail::cost_of(Application::largest);
    for (const Side* side : {&left_, &right_}) {
      if (side->station.session.bytes_held() > budget + detail::initial_credit + mib + one_each ||
          side->application.limits.bytes_held() > budget + one_each)
        FAIL("it holds more than its budget");
    }
  }

  // Whatever is stuck, a flow that has a consumer has got everything, and its calls are answered.
  void check_progress(const Side& from, const Side& to) const {
    const auto delivered = delivered_to(to, from);
    for (std::uint64_t number = 0; number < from.application.sent.size(); ++number) {
      const auto& message = from.application.sent[number];
      if (is_stopped(message.flow) || message.send->error == Errc::cancelled) continue;
      if (!message.send->sent || !delivered[number] ||
          (message.reply != nullptr && !message.reply->received))
        FAIL("message ", number, " of flow ", Application::index_of(message.flow), " is stuck");
    }
    for (const auto* accesses : {&from.puts, &from.gets})
      REQUIRE(std::ranges::all_of(
          *accesses, [](const FakeAccess& each) { return each.outcome && *each.outcome; }));
  }

  // It also checks that each message came once, and in the order of its flow and depth.
  static std::vector<bool> delivered_to(const Side& to, const Side& from) {
    std::vector<bool> delivered(from.application.sent.size());
    for (std::size_t flow = 0; flow < flow_count; ++flow) {
      std::array<std::uint64_t, 3> next_at_depth{};
      for (const std::uint64_t number : to.application.received(static_cast<Flow>(flow))) {
        const auto& message = from.application.sent.at(number);
        if (std::exchange(next_at_depth.at(message.depth), number + 1) > number ||
            message.send->error == Errc::cancelled)
          FAIL("message ", number, " is out of order, or was cancelled");
        delivered[number] = true;
      }
    }
    return delivered;
  }

  void check_ending(const Side& from, const Side& to, bool cut) const {
    const auto ending = from.station.ending();
    REQUIRE(
        (cut ? ending == Errc::peer_lost : ending == Errc::closed || ending == Errc::peer_closed));
    REQUIRE(std::ranges::all_of(from.station.sends, &FakeSend::done));
    REQUIRE(std::ranges::all_of(from.station.receives, &FakeReceive::done));
    REQUIRE(to.station.session.bytes_held() + to.application.limits.bytes_held() == 0);
    REQUIRE((cut || from.station.session.unconfirmed() == 0));

    std::size_t messages = cut ? 0 : from.application.sent.size();
    std::size_t puts = cut ? 0 : from.puts.size();
    for (const auto& [flush, messages_before, puts_before] : from.flushes) {
      if (cut && flush->sent) std::tie(messages, puts) = std::pair(messages_before, puts_before);
    }
    const auto delivered = delivered_to(to, from);
    std::uint64_t missing = 0;
    for (std::uint64_t number = 0; number < delivered.size(); ++number) {
      const auto& message = from.application.sent[number];
      if (delivered[number] || message.send->error == Errc::cancelled) continue;
      if (number < messages) FAIL("message ", number, " was confirmed, and is lost");
      // The loss of a call or of a barrier's message is reported by that operation.
      missing += message.reply == nullptr && message.flow != Flow::barrier ? 1 : 0;
    }
    REQUIRE(from.station.session.unconfirmed() >= missing);
    for (std::size_t slot = 0; slot < puts; ++slot)
      REQUIRE(
          has_pattern(to.memory.bytes().subspan(slot * slot_size, slot_size), slot_size, slot + 1));
    for (const FakeAccess& get : from.gets) {
      REQUIRE((get.outcome &&
               (!*get.outcome ||
                std::ranges::equal(get.data.bytes(), to.memory.bytes().last(slot_size)))));
    }
  }

  std::mt19937_64 random_;
  std::uint16_t version_;
  SessionPair pair_;
  detail::Nanoseconds delay_;
  bool cancels_;
  std::bitset<flow_count> stopped_;
  std::size_t floods_left_ = 0;
  Side left_;
  Side right_;
  std::vector<SimulatedCallStreams> call_streams_;
};

}  // namespace

TEST_CASE("random schedules of all kinds of traffic at once keep the promises") {
  for_each_schedule([](std::uint64_t seed) { MixedSchedule(seed).run(); });
}

TEST_CASE("an actor goes on beside stuck lanes when unused credit lies past the budget") {
  for (const std::uint64_t seed : {54'635U, 159'487U}) MixedSchedule(seed, false).run();
}

}  // namespace ferry::testing
