#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

/// The call of `split` on every rank, with its color and its key.
std::vector<Future<Group>> start_split(std::span<const Group> groups,
                                       const std::vector<int>& colors,
                                       const std::vector<int>& keys = {}) {
  std::vector<Future<Group>> calls;
  calls.reserve(groups.size());
  for (std::size_t rank = 0; rank < groups.size(); ++rank)
    calls.push_back(groups[rank].split(colors.at(rank), keys.empty() ? 0 : keys.at(rank)));
  return calls;
}

/// The new groups of the old ranks `members`, which must have become one group in that order.
std::vector<Group> take_group(std::vector<Future<Group>>& calls,
                              const std::vector<std::size_t>& members) {
  std::vector<Group> groups;
  for (const std::size_t member : members) {
    groups.push_back(ok(calls.at(member).wait()));
    REQUIRE(groups.back().rank() == std::ssize(groups) - 1);
    REQUIRE(groups.back().size() == std::ssize(members));
  }
  return groups;
}

}  // namespace

TEST_CASE("split groups the ranks by color, and orders them by key and then by rank") {
  const Ranks ranks(7);
  auto calls = start_split(ranks.groups, {5, -1, 5, 5, 1000, -1, 5}, {2, 0, -7, 2, 0, 0, 1});
  const std::array parts{take_group(calls, {2, 6, 0, 3}), take_group(calls, {1, 5}),
                         take_group(calls, {4})};
  CHECK(parts[0][0].worker() == ranks[2].worker());
  for (const std::vector<Group>& part : parts) check_usable(part);
  check_usable(ranks.groups);
  ok(parts[0][1].send_copy(3, 1, "from old rank 6"));
  CHECK(text_of(ok(parts[0][3].recv(1, 1))) == "from old rank 6");
}

TEST_CASE("a group that was split off can be split") {
  const Ranks ranks(6);
  auto halves = start_split(ranks.groups, {0, 1, 0, 0, 1, 0}, {4, 0, 3, 2, 0, 1});
  const std::vector<Group> half = take_group(halves, {5, 3, 2, 0});
  auto quarters = start_split(half, {0, 1, 1, 0});
  const std::vector<Group> quarter = take_group(quarters, {1, 2});
  CHECK((quarter[0].worker() == ranks[3].worker() && quarter[1].worker() == ranks[2].worker()));
  check_usable(quarter);
  check_usable(half);
  check_usable(take_group(halves, {1, 4}));
}

TEST_CASE("splits that are in flight together give groups that do not mix") {
  const Ranks ranks(4);
  auto first = start_split(ranks.groups, {0, 0, 0, 0});
  std::vector<RankCall> between = start_all(ranks.groups, {Collective::all_reduce, large_size});
  auto second = start_split(ranks.groups, {0, 0, 0, 0});
  const std::array copies{take_group(second, {0, 1, 2, 3}), take_group(first, {0, 1, 2, 3})};
  finish_all(std::move(between));

  // The ranks use the three groups, which have the same members, in different orders.
  const std::array groups{&ranks.groups, &copies.front(), &copies.back()};
  std::vector<RankCall> calls;
  for (std::uint32_t rank = 0; rank < 4; ++rank) {
    for (std::uint32_t turn = 0; turn < 3; ++turn) {
      const std::uint32_t which = (rank + turn) % 3;
      calls.emplace_back(groups.at(which)->at(rank), Trial{.bytes = medium_size, .seed = which});
    }
  }
  finish_all(std::move(calls));
}

TEST_CASE("a group that was split off outlives its parent") {
  Ranks ranks(4);
  auto calls = start_split(ranks.groups, {0, 1, 0, 1});
  const std::vector<Group> used = take_group(calls, {0, 2});
  const std::vector<Group> unused = take_group(calls, {1, 3});
  check_usable(used);
  for (Group& parent : ranks.groups) ok(std::move(parent).close());
  check_usable(used);
  check_usable(unused);
}

}  // namespace ferry::testing
