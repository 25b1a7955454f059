#include "protocol/collective/schedule.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <ranges>

namespace ferry::detail {
namespace {

/// Segments grow for a huge array, so that its schedule stays small.
constexpr std::size_t most_segments = 16384;

/// With less than this for each rank, a ring's N steps cost more than a tree's extra bytes.
constexpr std::size_t smallest_ring_chunk = std::size_t{8} << 10;

/// How many segments of a chunk go round a ring together, so that each hides the others' latency.
constexpr std::size_t ring_batch = 2;

/// A rank's place in a tree or a chain.
struct Branch {
  struct Child {
    int rank;
    int first;  ///< The consecutive ranks of its subtree. Not set in a chain.
    int end;
  };

  std::optional<int> parent;
  int first = 0;
  int end = 0;
  std::vector<Child> children;  ///< The largest subtree first.
};

/// A binomial tree. Each step halves the ranks, and the half without the leader gets its own.
Branch branch_of_tree(int rank, int ranks, int root) {
  Branch branch{std::nullopt, 0, ranks, {}};
  for (int leader = root, first = 0, end = ranks; end - first > 1;) {
    const int middle = first + (end - first) / 2;
    const auto other =
        leader < middle ? Branch::Child{middle, middle, end} : Branch::Child{first, first, middle};
    if (rank == leader) branch.children.push_back(other);
    if (rank == other.rank) branch = {leader, other.first, other.end, {}};
    if (rank >= other.first && rank < other.end) leader = other.rank;
    (rank < middle ? end : first) = middle;
  }
  return branch;
}

/// The ring, cut open before the root.
Branch branch_of_chain(int rank, int ranks, int root) {
  Branch branch;
  if (rank != root) branch.parent = (rank + ranks - 1) % ranks;
  if (const int next = (rank + 1) % ranks; next != root) branch.children.push_back({next, 0, 0});
  return branch;
}

class Planner {
 public:
  Planner(int rank, int ranks, std::size_t bytes, std::size_t element_size, std::size_t segment)
      : rank_(rank),
        ranks_(ranks),
        whole_{0, bytes},
        element_size_(element_size),
        segment_(std::max(segment, bytes / most_segments)) {
    schedule_.held = whole_;
  }

  Schedule plan(CollectiveKind kind, int root) && {
    const bool by_ring = whole_.size / count(ranks_) >= smallest_ring_chunk;
    const Branch tree = branch_of_tree(rank_, ranks_, root);
    switch (kind) {
      case CollectiveKind::broadcast: broadcast(cheaper_branch(root)); break;
      case CollectiveKind::reduce: reduce(cheaper_branch(root)); break;
      case CollectiveKind::all_reduce:
        by_ring ? ring(0, 2 * ranks_ - 2) : (reduce(tree), broadcast(tree));
        break;
      case CollectiveKind::reduce_scatter:
        by_ring ? ring(0, ranks_ - 1) : (reduce(tree), scatter(tree));
        break;
      case CollectiveKind::split:
      case CollectiveKind::all_gather:
        receive(rank_, chunk(rank_));
        by_ring ? ring(ranks_ - 1, 2 * ranks_ - 2) : (gather(tree), broadcast(tree));
        break;
      case CollectiveKind::gather:
        schedule_.held = chunks(tree.first, tree.end);
        if (!tree.children.empty() || !tree.parent) receive(rank_, chunk(rank_));
        gather(tree);
        break;
      case CollectiveKind::scatter:
        schedule_.held = chunks(tree.first, tree.end);
        scatter(tree);
        if (!tree.children.empty() && tree.parent) send(rank_, chunk(rank_));
        break;
      default: break;
    }
    return std::move(schedule_);
  }

 private:
  static std::size_t count(int number) noexcept { return static_cast<std::size_t>(number); }

  /// One of `pieces` nearly equal pieces of `range`.
  [[nodiscard]] ByteRange piece(ByteRange range, std::size_t index, std::size_t pieces) const {
    const std::size_t elements = range.size / element_size_;
    const std::size_t longer = elements % pieces;
    return {range.offset + (index * (elements / pieces) + std::min(index, longer)) * element_size_,
            (elements / pieces + (index < longer ? 1 : 0)) * element_size_};
  }
  [[nodiscard]] std::size_t segments_in(ByteRange range) const {
    return (range.size + segment_ - 1) / segment_;
  }

  /// The part of the array that belongs to a rank, which is counted round the ring.
  [[nodiscard]] ByteRange chunk(int rank) const {
    return piece(whole_, count((rank % ranks_ + ranks_) % ranks_), count(ranks_));
  }
  [[nodiscard]] ByteRange chunks(int first, int end) const {
    return {chunk(first).offset, chunk(end - 1).end() - chunk(first).offset};
  }

  void send(int peer, ByteRange range, std::optional<std::size_t> after = {}) {
    if (range.size > 0)
      schedule_.sends.push_back({peer, range, false, after.value_or(schedule_.receives.size())});
  }
  void receive(int peer, ByteRange range, bool reducing = false) {
    if (range.size > 0) schedule_.receives.push_back({peer, range, reducing});
  }

  /// A chain passes each segment on once but is N deep. A tree's root passes it on log N times.
  [[nodiscard]] Branch cheaper_branch(int root) const {
    const std::size_t segments = (whole_.size + usual_segment - 1) / usual_segment;
    const auto depth = static_cast<std::size_t>(std::bit_width(count(ranks_ - 1)));
    return segments + count(ranks_) < segments * depth + 2 ? branch_of_chain(rank_, ranks_, root)
                                                           : branch_of_tree(rank_, ranks_, root);
  }

  void broadcast(const Branch& branch) {
    for (std::size_t index = 0, all = segments_in(whole_); index < all; ++index) {
      const ByteRange segment = piece(whole_, index, all);
      if (branch.parent) receive(*branch.parent, segment);
      for (const auto& child : branch.children) send(child.rank, segment);
    }
  }

  void reduce(const Branch& branch) {
    for (std::size_t index = 0, all = segments_in(whole_); index < all; ++index) {
      const ByteRange segment = piece(whole_, index, all);
      for (const auto& child : std::views::reverse(branch.children))
        receive(child.rank, segment, true);
      if (branch.parent) send(*branch.parent, segment);
    }
  }

  /// Calls `step(segment)` for the parts of the ranks from `first` to `end`.
  template <class Function>
  void in_segments(int first, int end, Function step) {
    const ByteRange range = chunks(first, end);
    for (std::size_t index = 0, all = segments_in(range); index < all; ++index)
      step(piece(range, index, all));
  }

  void gather(const Branch& tree) {
    for (const auto& child : std::views::reverse(tree.children))
      in_segments(child.first, child.end, [&](ByteRange part) { receive(child.rank, part); });
    if (const auto parent = tree.parent)
      in_segments(tree.first, tree.end, [&](ByteRange part) { send(*parent, part); });
  }

  void scatter(const Branch& tree) {
    if (const auto parent = tree.parent)
      in_segments(tree.first, tree.end, [&](ByteRange part) { receive(*parent, part); });
    for (const auto& child : tree.children)
      in_segments(child.first, child.end, [&](ByteRange part) { send(child.rank, part); });
  }

  /// In each step, a rank passes on the chunk that it got in the step before. The first N - 1 steps
  /// reduce, and leave each rank with its own chunk complete. The other N - 1 spread those chunks.
  void ring(int first_step, int end_step) {
    const std::size_t all = segments_in(chunk(0));
    schedule_.sends.reserve(all * count(end_step - first_step));
    schedule_.receives.reserve(all * count(end_step - first_step) + 1);
    const std::size_t at_start = schedule_.receives.size();
    for (std::size_t batch = 0; batch < all; batch += ring_batch) {
      std::array<std::size_t, ring_batch> ready_after{};
      ready_after.fill(at_start);
      for (int step = first_step; step < end_step; ++step) {
        for (std::size_t index = batch; index < std::min(all, batch + ring_batch); ++index) {
          std::size_t& ready = ready_after[index - batch];
          send((rank_ + 1) % ranks_, piece(chunk(rank_ - step - 1), index, all), ready);
          receive((rank_ + ranks_ - 1) % ranks_, piece(chunk(rank_ - step - 2), index, all),
                  step < ranks_ - 1);
          ready = schedule_.receives.size();
        }
      }
    }
  }

  int rank_;
  int ranks_;
  ByteRange whole_;
  std::size_t element_size_;
  std::size_t segment_;
  Schedule schedule_;
};

}  // namespace

Schedule schedule_for(const Signature& signature, int rank, int ranks, std::size_t bytes,
                      std::size_t segment) {
  const std::size_t element_size = reduces(signature.kind) ? size_of(signature.type) : 1;
  return Planner(rank, ranks, bytes, element_size, segment).plan(signature.kind, signature.root);
}

Schedule pairwise_schedule(int rank, int ranks) {
  Schedule schedule;
  for (int distance = 1; distance < ranks; ++distance) {
    schedule.sends.push_back({(rank + distance) % ranks, {}});
    schedule.receives.push_back({(rank + ranks - distance) % ranks, {}});
  }
  return schedule;
}

}  // namespace ferry::detail
