// What the protocol does for a mover that it does not know, at each point where one can stall,
// decline or fail.

#include "tests/protocol/session_pair.hpp"
#include "tests/support/engine_mover.hpp"

namespace ferry::testing {
namespace {

using EngineState = CopyEngine::State;
using EngineMode = EngineMover::Mode;

struct WithEngine {
  CopyEngine engine;
};

struct EnginePair : WithEngine, SessionPair {
  explicit EnginePair(EngineMode mode, bool on_left = true, bool on_right = true)
      : SessionPair(4 * mib, {}, movers(engine, mode, on_left), movers(engine, mode, on_right)) {}

  static detail::MoverList movers(CopyEngine& engine, EngineMode mode, bool has_it) {
    if (!has_it) return {};
    return {std::make_shared<EngineMover>(engine, mode)};
  }

  /// Returns how many jobs the engine had.
  std::size_t run_engine(EngineState state = EngineState::done) {
    settle();
    const std::size_t jobs = engine.run(state);
    settle();
    return jobs;
  }

  /// A write ends with an empty chunk, so one is no sign that the payload went that way.
  bool went_in_chunks() { return left.frames_sent[detail::FrameKind::chunk] > 1; }
};

EngineMode each_engine_mode() {
  EngineMode mode{};
  SUBCASE("pull") { mode = EngineMode::pull; }
  SUBCASE("write") { mode = EngineMode::write; }
  return mode;
}

/// The left side has opened a region of the right side's.
struct EngineRegion : EnginePair {
  EngineRegion() : EnginePair(EngineMode::pull) {
    const auto key = right.keys[{}] = std::make_shared<detail::IssuedKey>();
    key->region = std::make_shared<FakeRegion>(memory.bytes());
    key->memory = memory.bytes();
    key->rights = Rights::read_write;
    left.session.accesses().submit(open_request);
    settle();
    ok(left.session.movers().import_region(imported));
  }
  ~EngineRegion() { left.session.abort(left.session.closed_here()); }

  FakeAccess& submit(FakeAccess::Verb verb, std::uint64_t seed = 1) {
    left.session.accesses().submit(accesses.emplace_back(verb, imported, 0, pattern(kib, seed)));
    return accesses.back();
  }
  FakeAccess& put(std::uint64_t seed = 1) { return submit(FakeAccess::Verb::put, seed); }

  static bool succeeded(const FakeAccess& access) { return access.outcome && access.outcome->ok(); }
  static std::optional<Errc> error_of(const FakeAccess& access) {
    if (!access.outcome || access.outcome->ok()) return std::nullopt;
    return access.outcome->error().code();
  }

  Buffer memory = pattern(kib);
  detail::ImportedKey imported;
  FakeAccess open_request{imported};
  std::deque<FakeAccess> accesses;
};

}  // namespace

TEST_CASE("an added mover carries a payload in its own time, and other messages pass it") {
  EnginePair pair(each_engine_mode());
  const auto& large = pair.right.receive(1);
  const auto& small = pair.right.receive(2);
  const auto& message = pair.left.send(1, large_size);
  const auto& flush = pair.left.flush();
  pair.left.send(2, 8);
  pair.pass(1h);
  CHECK(got(small, 8));
  CHECK_FALSE((large.done() || message.done() || flush.done()));
  CHECK(pair.run_engine() == 1);
  CHECK(got(large, large_size));
  CHECK((message.sent && flush.sent));
  CHECK_FALSE(pair.went_in_chunks());
}

TEST_CASE("a payload that an added mover declines goes in chunks") {
  const EngineMode mode = each_engine_mode();
  for (const bool at_once : {true, false}) {
    EnginePair pair(mode);
    pair.engine.smallest = at_once ? large_size + 1 : 1;
    const auto& receive = pair.right.receive(1);
    const auto& message = pair.left.send(1, large_size);
    CHECK(pair.run_engine(EngineState::declined) == (at_once ? 0 : 1));
    CHECK(got(receive, large_size));
    CHECK((message.sent && pair.went_in_chunks()));
  }
}

TEST_CASE("a mover that only one side has is passed over") {
  const EngineMode mode = each_engine_mode();
  for (const bool at_sender : {true, false}) {
    EnginePair pair(mode, at_sender, !at_sender);
    const auto& receive = pair.right.receive(1);
    pair.left.send(1, large_size);
    CHECK(pair.run_engine() == 0);
    CHECK(got(receive, large_size));
  }
}

TEST_CASE("a pull that fails ends the connection") {
  EnginePair pair(EngineMode::pull);
  const auto& receive = pair.right.receive(1);
  const auto& message = pair.left.send(1, large_size);
  CHECK(pair.run_engine(EngineState::failed) == 1);
  CHECK(receive.error == Errc::refused);
  CHECK(message.error == Errc::peer_lost);
  check_mentions(pair.right.session.ending().value_or(cancellation), "failed part-way");
}

TEST_CASE("a write that fails before any of it has arrived fails only its send") {
  EnginePair pair(EngineMode::write);
  const auto& receive = pair.right.receive(1);
  const auto& message = pair.left.send(1, large_size);
  CHECK(pair.run_engine(EngineState::failed) == 1);
  CHECK(message.error == Errc::refused);
  pair.left.send(1, 8);
  pair.settle();
  CHECK(got(receive, 8));
}

TEST_CASE("a cancel loses once a mover has begun") {
  EnginePair pair(each_engine_mode());
  const auto& receive = pair.right.receive(1);
  auto& message = pair.left.send(1, large_size);
  CHECK(pair.run_engine(EngineState::started) == 1);
  pair.left.session.cancel(message, cancellation);
  CHECK_FALSE(message.done());
  CHECK(pair.run_engine() == 1);
  CHECK((message.sent && got(receive, large_size)));
}

TEST_CASE("a send that is given up before its mover has begun leaves the mover no work") {
  const EngineMode mode = each_engine_mode();
  EnginePair pair(mode);
  const auto& receive = pair.right.receive(1, Station::Form::into, large_size);
  auto& message = pair.left.send(1, large_size);
  pair.settle();
  pair.left.session.cancel(message, cancellation);
  // A pull has claimed its offer by now, so only a timeout ends it.
  REQUIRE(message.done() == (mode == EngineMode::write));
  if (!message.done()) pair.left.session.give_up(message, cancellation);
  CHECK(message.error == Errc::cancelled);
  CHECK(pair.run_engine(EngineState::started) == 0);
  pair.left.send(1, 8, 2);
  pair.settle();
  CHECK(got(receive, 8, 2));
}

TEST_CASE("a receive keeps its buffer while a mover may write it") {
  EnginePair pair(each_engine_mode());
  auto& receive = pair.right.receive(1, Station::Form::into, large_size);
  pair.left.send(1, large_size);
  CHECK(pair.run_engine(EngineState::started) == 1);
  CHECK_FALSE(pair.right.mailbox.give_up(receive, cancellation));
  pair.run_engine();
  CHECK(got(receive, large_size));
}

TEST_CASE("the end of a connection destroys its moves") {
  EnginePair pair(each_engine_mode());
  const auto& receive = pair.right.receive(1);
  const auto& message = pair.left.send(1, large_size);
  pair.settle();
  pair.left.session.abort(pair.left.session.closed_here());
  CHECK(pair.run_engine(EngineState::started) == 0);
  CHECK(message.error == Errc::closed);
  CHECK(receive.error == Errc::peer_lost);
}

TEST_CASE("a send that the peer has acknowledged succeeds, however late its mover reports") {
  EnginePair pair(EngineMode::write);
  pair.engine.reports_late = true;
  const auto& receive = pair.right.receive(1);
  const auto& message = pair.left.send(1, large_size);
  pair.run_engine();
  CHECK(got(receive, large_size));
  REQUIRE_FALSE(message.done());
  pair.left.session.close(pair.now + 1h);
  pair.settle();
  CHECK(message.sent);
}

TEST_CASE("a mover's malformed frame ends the session") {
  EnginePair pair(EngineMode::write);
  pair.left.session.on_frame(detail::make_head(EngineMover::target_frame, 0), {});
  CHECK(pair.left.ending() == Errc::protocol_error);
}

TEST_CASE_FIXTURE(EngineRegion, "an added mover carries puts and gets, and a flush waits for it") {
  const auto& written = put(7);
  const auto& flush = left.flush();
  settle();
  CHECK_FALSE((written.outcome || flush.done()));
  CHECK(run_engine() == 1);
  CHECK((succeeded(written) && flush.sent && has_pattern(memory.bytes(), kib, 7)));
  const auto& read = submit(FakeAccess::Verb::get);
  CHECK(run_engine() == 1);
  CHECK((succeeded(read) && has_pattern(read.data.bytes(), kib, 7)));
  CHECK(left.frames_sent[detail::FrameKind::put] + left.frames_sent[detail::FrameKind::get] == 0);
}

TEST_CASE_FIXTURE(EngineRegion, "an access that a mover declines is served by the owner") {
  SUBCASE("at once") { engine.smallest = 2 * kib; }
  SUBCASE("later") { engine.smallest = 1; }
  const auto& written = put(7);
  run_engine(EngineState::declined);
  CHECK((succeeded(written) && has_pattern(memory.bytes(), kib, 7)));
  CHECK(left.frames_sent[detail::FrameKind::put] == 1);
}

TEST_CASE_FIXTURE(EngineRegion, "an access whose mover fails ends alone") {
  const auto& first = put(1);
  const auto& second = put(2);
  CHECK(run_engine(EngineState::failed) == 1);
  CHECK(run_engine() == 1);
  CHECK(error_of(first) == Errc::refused);
  CHECK((succeeded(second) && has_pattern(memory.bytes(), kib, 2)));
}

TEST_CASE_FIXTURE(EngineRegion, "an access is interrupted only if its mover can stop") {
  auto& stopped = put(1);
  CHECK(left.session.accesses().interrupt(stopped, cancellation));
  CHECK(run_engine() == 0);
  CHECK((error_of(stopped) == Errc::cancelled && has_pattern(memory.bytes(), kib)));
  auto& started = put(2);
  run_engine(EngineState::started);
  CHECK_FALSE(left.session.accesses().interrupt(started, cancellation));
  run_engine();
  CHECK(succeeded(started));
}

TEST_CASE_FIXTURE(EngineRegion, "a revoked key is held until its mover has finished") {
  const auto& written = put(7);
  const auto key = std::weak_ptr(right.keys[{}]);
  right.keys.extract(detail::Nonce{}).mapped()->open_keys.front()->revoke();
  settle();
  CHECK_FALSE(key.expired());
  run_engine();
  CHECK((succeeded(written) && key.expired()));
  CHECK(error_of(put()) == Errc::unauthorized);
}

}  // namespace ferry::testing
