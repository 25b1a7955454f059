#pragma once

#include "actors/protocol/budget.hpp"

namespace ferry::detail {

/// A worker's limits on what its peers can make it hold.
struct WorkerBudgets {
  /// Announcements get an allowance of their own, 1/32 of the bytes, so that payloads which
  /// fill the budget cannot keep out a message that a receive is waiting for.
  static constexpr std::uint64_t announcements_in(std::uint64_t bytes) noexcept {
    return bytes / 32 / message_overhead;
  }

  WorkerBudgets(std::uint64_t for_worker, std::uint64_t for_endpoint) noexcept
      : bytes(for_worker),
        announcements(announcements_in(for_worker)),
        endpoint_bytes(for_endpoint) {}

  Budget bytes;
  Budget announcements;
  std::uint64_t endpoint_bytes;
};

/// The receiving side of flow control: decides when a peer gets credit, and how much.
class Grants {
 public:
  Grants(WorkerBudgets& budgets, SessionHost& host) noexcept;

  /// Whether a message that nobody has asked for may be fetched.
  [[nodiscard]] bool can_hold(std::uint64_t cost) noexcept;
  /// Sends a credit frame if one is due.
  void top_up(Wire& wire);

  void close() noexcept;

  Account bytes;
  Account announcements;

 private:
  bool memory_is_short() noexcept;

  SessionHost& host_;
  std::uint64_t next_check_at_ = 0;  ///< In bytes held.
  bool said_full_ = false;
};

}  // namespace ferry::detail
