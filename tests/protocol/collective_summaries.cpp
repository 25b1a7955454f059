// Simulates the recursive doubling with which every collective begins, for up to 4,096 ranks.

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>

#include "protocol/collective/summary.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

using detail::Butterfly;
using detail::CollectiveKind;
using detail::Summary;

struct DoublingRank {
  DoublingRank(int rank, int size) : butterfly(rank, size) {}

  Butterfly butterfly;
  Summary summary;
  std::size_t round = 0;
  bool has_sent = false;
  int steps = 0;  ///< The longest chain of messages that has led here.
  std::map<int, std::pair<Buffer, int>> inbox;
};

/// Calls `start(rank, summary)` for each rank, and then runs the ranks in a random order.
template <class Start>
std::deque<DoublingRank> run_doubling(int size, Start start) {
  std::deque<DoublingRank> ranks;
  std::vector<int> ready;
  for (int rank = 0; rank < size; ++rank) {
    ok(start(rank, ranks.emplace_back(rank, size).summary));
    ready.push_back(rank);
  }
  std::mt19937 random(static_cast<unsigned>(size));
  while (!ready.empty()) {
    std::swap(ready[random() % ready.size()], ready.back());
    const int rank = ready.back();
    ready.pop_back();
    DoublingRank& self = ranks[static_cast<std::size_t>(rank)];
    for (; self.round < self.butterfly.rounds().size(); ++self.round, self.has_sent = false) {
      const Butterfly::Round& round = self.butterfly.rounds()[self.round];
      if (round.sends && !std::exchange(self.has_sent, true)) {
        ranks[static_cast<std::size_t>(round.peer)].inbox[rank] = {
            Buffer::copy_of(ok(self.summary.message_for(self.butterfly, round))), self.steps + 1};
        ready.push_back(round.peer);
      }
      if (!round.receives) continue;
      auto message = self.inbox.extract(round.peer);
      if (!message) break;
      self.steps = std::max(self.steps, message.mapped().second);
      ok(self.summary.merge(rank, round, std::move(message.mapped().first)));
    }
  }
  const int depth = static_cast<int>(std::bit_width(static_cast<unsigned>(size))) - 1;
  REQUIRE(std::ranges::all_of(ranks, [depth](const DoublingRank& rank) {
    std::set<int> peers;
    for (const Butterfly::Round& round : rank.butterfly.rounds()) peers.insert(round.peer);
    return rank.round == rank.butterfly.rounds().size() && rank.inbox.empty() &&
           rank.steps >= depth && rank.steps <= depth + 2 && std::ssize(peers) <= depth + 1;
  }));
  return ranks;
}

template <class T>
Result<void> start_with(Summary& summary, int rank, const detail::Signature& signature,
                        const T& value) {
  return summary.start(rank, signature, {}, std::as_bytes(std::span(&value, 1)));
}

template <class T>
bool all_hold(const std::deque<DoublingRank>& ranks, const std::vector<T>& expected) {
  const auto bytes = std::as_bytes(std::span(expected));
  return std::ranges::all_of(ranks, [bytes](const DoublingRank& rank) {
    const auto data = rank.summary.data();
    return rank.summary.has_data() && data.size() == bytes.size() &&
           std::memcmp(data.data(), bytes.data(), bytes.size()) == 0;
  });
}

constexpr detail::Signature sum_of_longs{CollectiveKind::all_reduce, Reduction::sum,
                                         ElementType::int64};

}  // namespace

TEST_CASE("small collectives take about log N steps and peers for up to 4096 ranks") {
  for (const int size : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 31, 64, 100, 1000, 4095, 4096}) {
    CAPTURE(size);
    const auto sum = [](int rank, Summary& summary) {
      return start_with(summary, rank, sum_of_longs, std::int64_t{rank} * rank);
    };
    const std::int64_t last = size - 1;
    CHECK(all_hold(run_doubling(size, sum), std::vector{last * size * (2 * last + 1) / 6}));

    const int root = size / 3;
    const auto broadcast = [root](int rank, Summary& summary) {
      const detail::Signature signature{CollectiveKind::broadcast, {}, detail::untyped, 0, root};
      return rank == root ? start_with(summary, rank, signature, root)
                          : summary.start_with_any_shape(rank, signature, true);
    };
    CHECK(all_hold(run_doubling(size, broadcast), std::vector{root}));

    std::vector<std::uint16_t> in_order;
    const auto gather = [&in_order](int rank, Summary& summary) {
      return start_with(summary, rank, {CollectiveKind::all_gather},
                        in_order.emplace_back(static_cast<std::uint16_t>(rank)));
    };
    const auto gathered = run_doubling(size, gather);
    CHECK(all_hold(gathered, in_order));
  }
}

TEST_CASE("the parts of a small all_to_all are passed on to their ranks") {
  for (const int size : {2, 3, 6, 7, 8, 9, 37}) {
    CAPTURE(size);
    const auto ranks = run_doubling(size, [size](int rank, Summary& summary) {
      std::vector<Summary::AddressedPart> parts;
      parts.reserve(static_cast<std::size_t>(size));
      for (int to = 0; to < size; ++to) parts.push_back({rank, to, {}, {rank, to}, {}});
      return summary.start_with_parts(rank, {CollectiveKind::all_to_all}, parts);
    });
    for (int rank = 0; rank < size; ++rank) {
      std::set<int> senders;
      for (const auto& part : ok(ranks[static_cast<std::size_t>(rank)].summary.parts()))
        REQUIRE((senders.insert(part.from).second && part.shape == Shape{part.from, rank}));
      CHECK(std::ssize(senders) == size);
    }
  }
}

TEST_CASE("every rank gets the same error whichever ranks disagree") {
  for (const int size : {2, 3, 7, 12, 33}) {
    for (int odd = 0; odd < size; ++odd) {
      const auto ranks = run_doubling(size, [=](int rank, Summary& summary) {
        if (rank == odd) return summary.start(rank, {CollectiveKind::barrier}, {}, Summary::Data());
        return rank == size - 1 - odd ? summary.start(rank, sum_of_longs, Shape{9}, std::nullopt)
                                      : start_with(summary, rank, sum_of_longs, std::int64_t{1});
      });
      std::set<std::string> errors;
      for (const DoublingRank& rank : ranks)
        errors.insert(rank.summary.failure().value_or(Error(Errc::system, "none")).message());
      REQUIRE(errors.size() == 1);
      check_mentions(*errors.begin(), "the ranks disagree on the ");
    }
  }
}

TEST_CASE("a damaged summary is an error or a result and never a bad access") {
  const Butterfly butterfly(1, 2);
  const Butterfly::Round& round = butterfly.rounds().front();
  const auto start = [](Summary& summary, unsigned form) {
    const std::array<std::int64_t, 2> pair{1, 2};
    const auto data = std::as_bytes(std::span(pair));
    if (form == 0) return summary.start(0, sum_of_longs, Shape{2}, data);
    if (form == 1) return summary.start_with_any_shape(0, {CollectiveKind::scatter}, true);
    return summary.start_with_parts(0, {CollectiveKind::all_to_all}, {{0, 1, {}, {16}, data}});
  };
  std::mt19937 random(1);
  int refused = 0;
  for (unsigned trial = 0; trial < 3000; ++trial) {
    Summary own;
    ok(start(own, trial % 3));
    Summary peers;
    ok(start(peers, trial % 3));
    const auto whole = ok(peers.message_for(Butterfly(0, 2), Butterfly(0, 2).rounds().front()));
    Buffer damaged = Buffer::copy_of(whole.first(whole.size() - random() % 2 * (random() % 16)));
    damaged.bytes()[random() % damaged.size()] = static_cast<std::byte>(random() % 8);
    const bool merged = own.merge(1, round, std::move(damaged)).ok();
    if (!merged || own.failure() || !own.message_for(butterfly, round)) ++refused;
  }
  CHECK(refused > 1000);
}

}  // namespace ferry::testing
