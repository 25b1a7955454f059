// `shrink` among ranks that are all alive. processes.cpp has those that die.

#include "tests/support/collectives.hpp"

namespace ferry::testing {

TEST_CASE("shrink breaks the group that it is called on") {
  const Ranks ranks(3);
  std::vector<RankCall> calls =
      start_all(std::span(ranks.groups).first(2), {Collective::all_reduce, large_size});
  const std::vector<Group> again = shrink_all(ranks.groups);
  for (RankCall& call : calls) fails(call.finish(), Errc::refused);
  for (const Group& group : ranks.groups) fails(group.barrier(), Errc::refused);
  fails(ranks[0].shrink(), Errc::invalid_argument);
  check_usable(again);
}

TEST_CASE("a shrink that a rank does not join times out, and can be called again") {
  const Ranks impatient(2, {}, Ranks::Workers::threaded, {.collective_timeout = 20ms});
  check_mentions(fails(impatient[0].shrink(), Errc::timed_out), "rank 1");

  const Ranks ranks(3);
  fails(ranks[1].shrink().timeout(10ms), Errc::timed_out);
  const std::vector<Group> again = shrink_all(ranks.groups);
  CHECK(again.front().size() == 3);
  check_usable(again);
}

TEST_CASE("a rank whose shrink was cancelled gets the group from its next call") {
  const Ranks ranks(3);
  check_mentions(fails(ranks[2].shrink().timeout(1ms), Errc::timed_out), "waits for rank 0");
  std::vector<Group> again = shrink_all(std::span(ranks.groups).first(2));
  again.push_back(ok(ranks[2].shrink()));
  CHECK(again.front().size() == 3);
  check_usable(again);
}

TEST_CASE("survivors agree when only one connection has failed") {
  for (const auto& [one, other] : {std::pair{0, 1}, std::pair{1, 3}, std::pair{2, 6}}) {
    const Ranks ranks(8, {{"log_level", "error"}});
    check_usable(ranks.groups);
    auto lost = ranks[one].recv(other, "never");
    ok(ranks[other].endpoint(one)).abort();
    fails(lost.wait(), Errc::peer_lost);
    std::vector<Future<Group>> shrinking;
    shrinking.reserve(ranks.groups.size());
    for (const Group& group : ranks.groups) shrinking.push_back(group.shrink());
    // Each of the two takes the other for lost, and the rest believe at least one of them.
    std::vector<Group> survivors;
    for (int rank = 0; rank < 8; ++rank) {
      if (rank != one && rank != other)
        survivors.push_back(ok(shrinking[static_cast<std::size_t>(rank)].wait()));
    }
    for (const Group& group : survivors) {
      CHECK(group.size() == survivors.front().size());
      CHECK(group.size() >= 6);
    }
  }
}

TEST_CASE("a rank that aborts one connection and shrinks at once still takes part") {
  const Ranks ranks(3, {{"log_level", "error"}});
  // This connects rank 1 to rank 0 alone, so it cannot tell rank 2 its side.
  run_trial(ranks.groups, {Collective::barrier});
  const auto abort_and_shrink = [&ranks](Result<Endpoint> connection) {
    ok(std::move(connection)).abort();
    return ranks[0].shrink();
  };
  auto first = ok(ranks[0].endpoint(1).then(abort_and_shrink));
  auto last = ranks[2].shrink();
  const Group survivor = ok(std::move(first));
  CHECK((survivor.size() == 2 && ok(std::move(last)).size() == 2));
}

TEST_CASE("shrink leaves out a rank that has reported and then closed the group") {
  Ranks ranks(3, {{"log_level", "error"}}, Ranks::Workers::threaded, {.timeout = 1h});
  check_usable(ranks.groups);
  fails(ranks[2].shrink().timeout(20ms), Errc::timed_out);
  auto left = ranks[0].recv(2, "never");
  static_cast<void>(std::move(ranks.groups[2]).close().wait());
  CHECK_FALSE(left.wait().ok());
  CHECK(shrink_all(std::span(ranks.groups).first(2)).front().size() == 2);
}

TEST_CASE("closing a group does not report the collectives' messages to a lost rank") {
  Ranks ranks(2, {{"log_level", "error"}});
  check_usable(ranks.groups);
  ok(ranks[1].endpoint(0)).abort();
  fails(ranks[0].barrier(), Errc::peer_lost);
  CHECK(ok(ranks[0].shrink()).size() == 1);
  ok(std::move(ranks.groups[0]).close());
}

}  // namespace ferry::testing
