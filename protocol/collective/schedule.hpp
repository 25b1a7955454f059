#pragma once

#include <cstddef>
#include <vector>

#include "protocol/collective/signature.hpp"

// The algorithms for data that is too large for a `Summary`. Each is a list of what one rank sends
// and receives, so that it can be run on connections or simulated.

namespace ferry::detail {

struct ByteRange {
  [[nodiscard]] std::size_t end() const noexcept { return offset + size; }

  std::size_t offset = 0;
  std::size_t size = 0;
};

/// A message of a collective. A step whose peer is the rank itself copies the rank's own part: a
/// receive copies it into the array, and a send out of it.
struct Step {
  int peer = 0;
  /// In the whole array, which for the gathers and `scatter` is all the parts in rank order.
  ByteRange range;
  /// For a receive: it is combined with what the range holds, instead of replacing that.
  bool reduces = false;
  /// For a send: how many of the receives must have taken effect first.
  std::size_t after = 0;
};

/// Sends start in order, and receives take effect in order. Between two ranks, the n-th send
/// matches the n-th receive. One send and one receive at a time are enough to make progress, even
/// if a send ends only when it has been received.
struct Schedule {
  std::vector<Step> sends;
  std::vector<Step> receives;
  /// The part of the whole array that this rank needs memory for.
  ByteRange held;
};

/// Pipelines move data in pieces of about this size.
inline constexpr std::size_t usual_segment = std::size_t{512} << 10;

/// Reductions through shared memory use this size instead. Such a segment goes whole into the
/// link's ring, and is reduced from there while it is still in the cache.
inline constexpr std::size_t small_segment = std::size_t{64} << 10;

/// `bytes` is the size of the whole array. Steps cover whole elements, and none is empty. The size
/// of the segments does not change the order in which elements are reduced.
Schedule schedule_for(const Signature& signature, int rank, int ranks, std::size_t bytes,
                      std::size_t segment = usual_segment);

/// For `all_to_all`, whose steps have no ranges. In step k a rank sends to the k-th rank after it,
/// so that the ranks do not all send to the same one at once.
Schedule pairwise_schedule(int rank, int ranks);

}  // namespace ferry::detail
