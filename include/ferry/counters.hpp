#pragma once

#include <chrono>
#include <cstdint>

namespace ferry {

/// The traffic counters of an endpoint, or their sums for a worker. Later versions may add members.
///
/// Messages of every kind are counted, actor messages too, and bytes are those of their payloads.
/// Remote accesses are not counted.
struct Counters {
  // These only grow.
  std::uint64_t messages_sent = 0;  ///< Written whole, or announced to the peer.
  std::uint64_t bytes_sent = 0;
  std::uint64_t messages_received = 0;  ///< Arrived whole, claimed or not.
  std::uint64_t bytes_received = 0;
  std::uint64_t buffers_taken_over = 0;  ///< From the peer's pool, with no copy.
  std::chrono::nanoseconds stalled_on_credit{0};

  // These are the depths of queues.
  std::uint64_t unfinished_sends = 0;
  std::uint64_t posted_receives = 0;
  std::uint64_t unclaimed_messages = 0;
  std::uint64_t unclaimed_bytes = 0;  ///< What they take of the receive budget.

  Counters& operator+=(const Counters& other) noexcept;
};

}  // namespace ferry
