#pragma once

#include <bit>
#include <vector>

namespace ferry::detail {

/// One rank's rounds of recursive doubling. After them, every rank has heard from every other,
/// through at most log2(N) + 2 rounds.
///
/// If N is no power of two, the first ranks form pairs, so that a power of two remain. The odd rank
/// of a pair only tells the even one what it has, and is told the result. In every round, what a
/// rank has heard covers consecutive ranks, and what it hears lies directly before or after them.
class Butterfly {
 public:
  struct Round {
    /// Whether the peer's message speaks for `rank` too. For the receiver, it is then the result.
    [[nodiscard]] bool covers(int rank) const noexcept {
      return first <= rank && rank < first + count;
    }

    int peer = 0;
    bool sends = true;
    bool receives = true;
    /// The ranks that the peer's message speaks for.
    int first = 0;
    int count = 0;
    /// The bit in which the two ranks' positions differ, or 0 within a pair.
    int bit = 0;
  };

  Butterfly(int rank, int size)
      : rank_(rank), pairs_(size - static_cast<int>(std::bit_floor(static_cast<unsigned>(size)))) {
    const bool paired = rank < 2 * pairs_;
    if (paired && rank % 2 == 1) {
      rounds_ = {{rank - 1, true, false}, {rank - 1, false, true, 0, size}};
      return;
    }
    if (paired) rounds_.push_back({rank + 1, false, true, rank + 1, 1});
    for (int bit = 1; bit < size - pairs_; bit *= 2) {
      const int other = position_of(rank) ^ bit;
      const int first = rank_at(other & -bit);
      rounds_.push_back(
          {rank_at(other), true, true, first, rank_at((other & -bit) + bit) - first, bit});
    }
    if (paired) rounds_.push_back({rank + 1, true, false});
  }

  [[nodiscard]] const std::vector<Round>& rounds() const noexcept { return rounds_; }

  /// Whether something that this rank holds for `destination` has to leave in `round`.
  [[nodiscard]] bool forwards(const Round& round, int destination) const noexcept {
    if (round.bit == 0) return round.peer < rank_ || destination == round.peer;
    return ((position_of(destination) ^ position_of(rank_)) & round.bit) != 0;
  }

 private:
  [[nodiscard]] int position_of(int rank) const noexcept {
    return rank < 2 * pairs_ ? rank / 2 : rank - pairs_;
  }
  [[nodiscard]] int rank_at(int position) const noexcept {
    return position < pairs_ ? 2 * position : position + pairs_;
  }

  int rank_;
  int pairs_;
  std::vector<Round> rounds_;
};

}  // namespace ferry::detail
