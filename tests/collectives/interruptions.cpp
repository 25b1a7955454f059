// Collectives that a timeout, a cancel, a close or a shutdown ends.

#include <atomic>
#include <ferry/unsafe.hpp>

#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

const Options without_warnings{{"log_level", "error"}};

/// A small and a large collective on each of `groups`.
std::vector<RankCall> start_two_sizes(std::span<const Group> groups) {
  std::vector<RankCall> calls = start_all(groups, {Collective::all_reduce, small_size});
  for (RankCall& call : start_all(groups, {Collective::all_to_all, large_size}))
    calls.push_back(std::move(call));
  return calls;
}

void check_all_fail(std::vector<RankCall> calls) {
  for (RankCall& call : calls) CHECK_FALSE(call.finish().ok());
}

/// Memory that tells when Ferry has let go of it. It must outlive the context.
struct LentMemory {
  Buffer lend() {
    return unsafe::borrow(bytes.data(), bytes.size(), [this] { released = true; });
  }

  std::vector<std::byte> bytes = std::vector<std::byte>(large_size);
  std::atomic<bool> released{false};
};

}  // namespace

TEST_CASE("a collective that times out names the rank that it waited for") {
  for (const std::size_t bytes : {small_size, large_size}) {
    const Ranks ranks(2);
    const Trial trial{Collective::all_reduce, bytes};
    RankCall call(ranks[0], trial);
    call.future = std::move(call.future).timeout(20ms);
    check_mentions(fails(call.finish(), Errc::timed_out), "rank 1");
    check_all_fail(start_all(std::span(ranks.groups).first(1), trial));
    check_usable(shrink_all(ranks.groups));
  }
}

TEST_CASE("collective_timeout limits every collective but the barrier") {
  const Ranks ranks(2, {}, Ranks::Workers::threaded, {.collective_timeout = 20ms});
  auto early = ranks[0].barrier();
  ok(ranks[0].worker().sleep(60ms));
  ok(ranks[1].barrier());
  ok(early.wait());
  check_mentions(fails(RankCall(ranks[1], {Collective::gather}).finish(), Errc::timed_out),
                 "rank 0");
}

TEST_CASE("a timeout or a cancel fails the collective on all ranks, until they shrink the group") {
  Errc code = Errc::cancelled;
  SUBCASE("cancel") {}
  SUBCASE("timeout") { code = Errc::timed_out; }
  const Ranks ranks(6);
  const auto callers = std::span(ranks.groups).first(5);
  std::vector<RankCall> calls = start_two_sizes(callers);
  RankCall ended = std::move(calls.front());
  calls.erase(calls.begin());
  if (code == Errc::cancelled) ended.future.cancel();
  if (code == Errc::timed_out) ended.future = std::move(ended.future).timeout(20ms);
  check_mentions(fails(ended.finish(), code), "rank ");
  check_all_fail(std::move(calls));
  // The last rank may have all it needs for the first, and get that result before it is told.
  std::vector<RankCall> late = start_two_sizes(std::span(ranks.groups).last(1));
  static_cast<void>(late.front().finish());
  CHECK_FALSE(late.back().finish().ok());
  check_all_fail(start_all(ranks.groups, {Collective::barrier}));

  // The connections are whole.
  ok(ranks[0].send_copy(1, 1, "still here"));
  CHECK(text_of(ok(ranks[1].recv(0, 1))) == "still here");
  const std::vector<Group> again = shrink_all(ranks.groups);
  for (std::size_t rank = 0; rank < 6; ++rank)
    CHECK((again[rank].size() == 6 && std::cmp_equal(again[rank].rank(), rank)));
  check_usable(again);
}

TEST_CASE("a cancel at any point gives the right result or an error, and the memory back") {
  Ranks ranks(3, shm_and_tcp(), Ranks::Workers::local);
  const std::vector<Trial> trials = every_trial(large_size);
  for (std::size_t turns = 0; turns < thinned_when_slow<std::size_t>(16, 6); ++turns) {
    run_trial(ranks.groups, {Collective::all_to_all, 30 * kib});
    std::vector<RankCall> calls = start_all(ranks.groups, trials[1 + turns % 10]);
    for (std::size_t turn = 0; turn < turns; ++turn) {
      for (const Group& group : ranks.groups) ok(group.worker().progress());
    }
    calls[turns % 3].future.cancel();
    for (RankCall& call : calls) static_cast<void>(call.finish());
    ranks.groups = shrink_all(ranks.groups);
  }
  check_usable(ranks.groups);
}

TEST_CASE("a cancelled barrier still counts, and breaks nothing") {
  const Ranks ranks(5);
  auto cancelled = ranks[0].barrier();
  cancelled.cancel();
  fails(cancelled.wait(), Errc::cancelled);
  fails(ranks[1].barrier().timeout(1ms), Errc::timed_out);
  run_trial(std::span(ranks.groups).subspan(2), {Collective::barrier});
  check_usable(ranks.groups);
}

TEST_CASE("closing a group ends the collectives that wait for a rank that never calls") {
  Ranks ranks(4, {{"log_level", "error"}, {"close_timeout", "50ms"}});
  SUBCASE("with connections") { check_usable(ranks.groups); }
  SUBCASE("before any connection") {}
  std::vector<RankCall> calls = start_two_sizes(std::span(ranks.groups).first(3));
  static_cast<void>(std::move(ranks.groups[0]).close().wait());
  check_all_fail(std::move(calls));
}

TEST_CASE("a close ends the connections even if its own future times out") {
  Ranks ranks(4, {{"log_level", "error"}, {"close_timeout", "200ms"}});
  check_usable(ranks.groups);
  auto waiting = ranks[1].recv(0, "never");
  fails(ranks[0].barrier().timeout(1ms), Errc::timed_out);
  static_cast<void>(std::move(ranks.groups[0]).close().timeout(1ms).wait());
  check_mentions(waiting.wait().error(), "rank 0");
}

TEST_CASE("a close does not wait for a cancelled barrier that has nothing left to pass on") {
  Ranks ranks(2, {{"close_timeout", "1h"}});
  check_usable(ranks.groups);
  fails(ranks[0].barrier().timeout(1ms), Errc::timed_out);
  ok(std::move(ranks.groups[0]).close());
  ok(ranks[1].barrier());
}

TEST_CASE("a rank that closes in place of calling fails the others' collectives") {
  Ranks ranks(4, without_warnings);
  SUBCASE("with connections") { check_usable(ranks.groups); }
  SUBCASE("before any connection") {}
  std::vector<RankCall> calls = start_two_sizes(std::span(ranks.groups).first(3));
  static_cast<void>(std::move(ranks.groups[3]).close().wait());
  for (RankCall& call : calls) check_mentions(call.finish().error(), "rank 3");
}

TEST_CASE("a rank that closes as soon as its part is done fails nobody") {
  const Options options = shm_and_tcp();
  for (const std::size_t bytes : {small_size, large_size}) {
    for (const Collective collective :
         {Collective::all_reduce, Collective::broadcast, Collective::gather}) {
      Ranks ranks(5, options);
      std::vector<RankCall> calls = start_all(ranks.groups, {collective, bytes, 2});
      std::array<Future<void>, 5> closes;
      for (std::size_t rank = 0; rank < 5; ++rank) {
        const auto close = [&, rank](Result<Returned> returned) {
          closes[rank] = std::move(ranks.groups[rank]).close();
          return returned;
        };
        calls[rank].future = std::move(calls[rank].future).then(close);
      }
      finish_all(std::move(calls));
      for (Future<void>& closing : closes) ok(closing.wait());
    }
  }
}

TEST_CASE("closing a group first finishes the collectives that all ranks have called") {
  Ranks ranks(5, {{"close_timeout", "1min"}});
  std::vector<RankCall> calls = start_two_sizes(ranks.groups);
  ranks.groups.clear();
  finish_all(std::move(calls));
}

TEST_CASE("a shutdown ends the collectives in flight and lets go of their memory") {
  for (const bool connected : {false, true}) {
    // With all three, the shutdown may come at any point of the transfers.
    for (const std::size_t callers : {2U, 3U}) {
      LentMemory lent;
      Ranks ranks(3, without_warnings);
      if (connected) check_usable(ranks.groups);
      std::vector<RankCall> calls = start_two_sizes(std::span(ranks.groups).first(callers));
      ranks[0].broadcast(0, lent.lend()).detach();
      CHECK(std::move(ranks.context).shutdown() != Errc::timed_out);
      for (RankCall& call : calls) CHECK((!call.finish() || callers == 3));
      CHECK(lent.released);
      check_all_fail(start_two_sizes(ranks.groups));
    }
  }
}

}  // namespace ferry::testing
