// Simulates the trees, chains and rings of larger collectives, in the worst case for a deadlock:
// each rank has one send and one receive under way, and a send ends only when it is received.

#include <algorithm>
#include <map>

#include "protocol/collective/schedule.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {
namespace {

using detail::CollectiveKind;

/// Instead of bytes, an array has a number for each of its ranges. A key is a range's offset.
class Ranges {
 public:
  void write(detail::ByteRange range, std::uint64_t value, bool adds) {
    for (auto next = cut(range); next->first < range.end(); ++next)
      next->second = value + (adds ? next->second : 0);
  }

  void receive(Ranges& from, detail::ByteRange range, bool adds) {
    for (auto next = from.cut(range); next->first < range.end(); ++next)
      write({next->first, std::next(next)->first - next->first}, next->second, adds);
  }

  bool holds(detail::ByteRange range, std::uint64_t value) {
    for (auto next = cut(range); next->first < range.end(); ++next) {
      if (next->second != value) return false;
    }
    return true;
  }

 private:
  using Values = std::map<std::size_t, std::uint64_t>;

  Values::iterator cut(detail::ByteRange range) {
    const auto cut_at = [this](std::size_t offset) {
      return values_.try_emplace(offset, std::prev(values_.upper_bound(offset))->second).first;
    };
    cut_at(range.end());
    return cut_at(range.offset);
  }

  Values values_{{0, 0}};
};

std::uint64_t mark_of(std::size_t rank) { return (rank + 1) * (rank + 1) * 0x9e3779b97f4a7c15; }

struct ScheduledRank {
  detail::Schedule schedule;
  Ranges array;
  std::size_t sent = 0;
  std::size_t received = 0;
};

struct ScheduleRun {
  ScheduleRun(CollectiveKind its_kind, std::size_t size, std::size_t its_part, bool tracks_data)
      : kind(its_kind), root(size / 3), part(its_part), whole{0, size * part}, ranks(size) {
    const bool has_root = kind == CollectiveKind::broadcast || kind == CollectiveKind::reduce ||
                          kind == CollectiveKind::gather || kind == CollectiveKind::scatter;
    const detail::Signature signature{kind, Reduction::sum, ElementType::float32, 0,
                                      has_root ? static_cast<int>(root) : 0};
    for (std::size_t rank = 0; rank < size; ++rank) {
      ranks[rank].schedule =
          schedule_for(signature, static_cast<int>(rank), static_cast<int>(size), whole.size);
      ranks[rank].array.write(gathers() ? chunk(rank) : whole, mark_of(rank), false);
    }
    for (std::size_t rank = 0; kind == CollectiveKind::scatter && rank < size; ++rank)
      ranks[root].array.write(chunk(rank), ~mark_of(rank), false);
    while (step(tracks_data)) ++steps;
    REQUIRE(std::ranges::all_of(ranks, [](const ScheduledRank& rank) {
      return rank.sent == rank.schedule.sends.size() &&
             rank.received == rank.schedule.receives.size();
    }));
  }

  [[nodiscard]] bool gathers() const {
    return kind == CollectiveKind::gather || kind == CollectiveKind::all_gather;
  }
  [[nodiscard]] detail::ByteRange chunk(std::size_t rank) const { return {rank * part, part}; }

  /// Moves every message whose send and receive are both due.
  bool step(bool tracks_data) {
    std::vector<std::pair<ScheduledRank*, ScheduledRank*>> due;
    for (ScheduledRank& from : ranks) {
      const int own = static_cast<int>(&from - ranks.data());
      const auto& [sends, receives, held] = from.schedule;
      if (from.received < receives.size() && receives[from.received].peer == own) ++from.received;
      if (from.sent == sends.size() || sends[from.sent].after > from.received) continue;
      ScheduledRank& to = ranks[static_cast<std::size_t>(sends[from.sent].peer)];
      if (&to == &from || (to.received < to.schedule.receives.size() &&
                           to.schedule.receives[to.received].peer == own))
        due.emplace_back(&from, &to);
    }
    for (const auto& [from, to] : due) {
      const detail::ByteRange range = from->schedule.sends[from->sent++].range;
      if (from == to) continue;
      const detail::Step& receive = to->schedule.receives[to->received++];
      const auto is_held = [range](const detail::ByteRange& held) {
        return held.offset <= range.offset && range.end() <= held.end();
      };
      REQUIRE((receive.range.offset == range.offset && receive.range.size == range.size &&
               is_held(from->schedule.held) && is_held(to->schedule.held)));
      if (tracks_data) to->array.receive(from->array, range, receive.reduces);
    }
    return !due.empty() || std::exchange(is_first, false);
  }

  bool is_right(std::size_t rank) {
    Ranges& array = ranks[rank].array;
    std::uint64_t sum = 0;
    for (std::size_t each = 0; each < ranks.size(); ++each) sum += mark_of(each);
    switch (kind) {
      case CollectiveKind::broadcast: return array.holds(whole, mark_of(root));
      case CollectiveKind::reduce: return rank != root || array.holds(whole, sum);
      case CollectiveKind::all_reduce: return array.holds(whole, sum);
      case CollectiveKind::reduce_scatter: return array.holds(chunk(rank), sum);
      case CollectiveKind::scatter: return array.holds(chunk(rank), ~mark_of(rank));
      default: break;
    }
    for (std::size_t each = 0; each < ranks.size(); ++each) {
      if (!array.holds(chunk(each), mark_of(each)))
        return kind == CollectiveKind::gather && rank != root;
    }
    return true;
  }

  CollectiveKind kind;
  std::size_t root;
  std::size_t part;
  detail::ByteRange whole;
  std::vector<ScheduledRank> ranks;
  std::size_t steps = 0;
  bool is_first = true;  ///< The first step may only copy the ranks' own parts.
};

constexpr std::array scheduled_kinds{CollectiveKind::broadcast,  CollectiveKind::reduce,
                                     CollectiveKind::all_reduce, CollectiveKind::reduce_scatter,
                                     CollectiveKind::gather,     CollectiveKind::all_gather,
                                     CollectiveKind::scatter};

}  // namespace

TEST_CASE("trees and chains and rings give the right data without deadlock") {
  for (const std::size_t size : {1U, 2U, 3U, 4U, 5U, 6U, 7U, 8U, 9U, 20U}) {
    for (const std::size_t part : {std::size_t{4}, 8 * kib - 4, 8 * kib, 1300 * kib + 4}) {
      for (const CollectiveKind kind : scheduled_kinds) {
        INFO(name_of(kind), " of ", size, " parts of ", part, " bytes");
        ScheduleRun run(kind, size, part, true);
        for (std::size_t rank = 0; rank < size; ++rank) REQUIRE(run.is_right(rank));
      }
    }
  }
}

TEST_CASE("medium collectives take about log N steps for up to 4096 ranks") {
  for (const std::size_t size : {4U, 16U, 100U, 1000U, 4096U}) {
    const auto depth = static_cast<std::size_t>(std::bit_width(size - 1));
    for (const CollectiveKind kind : scheduled_kinds) {
      INFO(name_of(kind), " of ", size, " parts");
      CHECK(ScheduleRun(kind, size, 64, false).steps <= 2 * depth + 3);
    }
  }
}

TEST_CASE("no rank of a large all_reduce or broadcast sends more than twice the array") {
  for (const CollectiveKind kind : {CollectiveKind::all_reduce, CollectiveKind::broadcast}) {
    const ScheduleRun run(kind, 64, 512 * kib, false);
    for (const ScheduledRank& rank : run.ranks) {
      std::size_t sent = 0;
      for (const detail::Step& send : rank.schedule.sends) sent += send.range.size;
      REQUIRE(sent <= 2 * run.whole.size);
    }
  }
}

}  // namespace ferry::testing
