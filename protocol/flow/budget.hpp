#pragma once

#include <algorithm>
#include <cstdint>

#include "ferry/detail/list.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

class Account;

/// A quantity, of bytes or of announcements, that a worker's endpoints draw on beyond their shares.
class Budget : Immovable {
 public:
  explicit Budget(std::uint64_t total) noexcept : total_(total) {}

  [[nodiscard]] std::uint64_t total() const noexcept { return total_; }
  [[nodiscard]] std::uint64_t drawn() const noexcept { return drawn_; }

  /// Whether messages from connections that have ended fill it.
  [[nodiscard]] bool is_left_full() const noexcept { return drawn_by_closed_ >= total_; }

 private:
  friend Account;

  std::uint64_t total_;
  std::uint64_t drawn_ = 0;
  std::uint64_t drawn_by_closed_ = 0;
  std::uint64_t busy_accounts_ = 0;
  List<Account> waiting_;
};

/// One endpoint's use of a budget: what its peer may still send, and what is held for it.
class Account : public ListNode<Account> {
 public:
  struct Terms {
    std::uint64_t share;  ///< Available whatever the others use, until the connection ends.
    std::uint64_t limit;  ///< The most that it may use.
    /// Added to its use after the connection has ended, for as long as any message is held.
    std::uint64_t overhead = 0;
  };

  Account(Budget& budget, const Terms& terms, SessionHost& host) noexcept
      : budget_(budget), host_(host), terms_(terms) {
    terms_.limit = std::max(terms.limit, terms.share);
  }

  [[nodiscard]] const Budget& budget() const noexcept { return budget_; }
  [[nodiscard]] std::uint64_t share() const noexcept { return terms_.share; }
  [[nodiscard]] std::uint64_t limit() const noexcept { return terms_.limit; }
  [[nodiscard]] std::uint64_t granted() const noexcept { return granted_; }
  [[nodiscard]] std::uint64_t held() const noexcept { return held_; }

  /// How much more could be held now. The peer's unused credit is not subtracted, or a large
  /// message within the limit might never fit.
  [[nodiscard]] std::uint64_t room_to_hold() const noexcept {
    const std::uint64_t others = std::min(budget_.drawn_ - drawn_, budget_.total_);
    const std::uint64_t most = std::min(terms_.limit, terms_.share + budget_.total_ - others);
    return most - std::min(most, held_);
  }
  /// How much could be held if no other endpoint used the budget.
  [[nodiscard]] std::uint64_t capacity() const noexcept {
    return std::min(terms_.limit, terms_.share + budget_.total_);
  }

  /// Its part of the budget if that were divided among the accounts whose peers are sending.
  [[nodiscard]] std::uint64_t fair_part() const noexcept {
    return std::min(terms_.limit,
                    budget_.total_ / std::max<std::uint64_t>(budget_.busy_accounts_, 1));
  }
  [[nodiscard]] bool is_busy() const noexcept { return busy_; }
  void set_busy(bool busy) noexcept {
    if (std::exchange(busy_, busy) != busy)
      busy ? ++budget_.busy_accounts_ : --budget_.busy_accounts_;
  }

  /// The peer has used some of its credit. False if it did not have that much.
  [[nodiscard]] bool spend(std::uint64_t amount) noexcept {
    if (amount > granted_) return false;
    granted_ -= amount;
    return true;
  }

  void grant(std::uint64_t amount) noexcept {
    granted_ += amount;
    settle();
  }
  /// The peer will not use some of its credit. False if it did not have that much.
  [[nodiscard]] bool take_back(std::uint64_t amount) noexcept {
    if (!spend(amount)) return false;
    settle();
    return true;
  }
  void hold(std::uint64_t amount) noexcept {
    held_ += amount;
    settle();
  }
  void release(std::uint64_t amount) noexcept {
    held_ -= amount;
    settle();
    if (linked()) wake();
  }

  /// Asks for a turn when there may be more room.
  void wait_for_room() noexcept { budget_.waiting_.push_back(*this); }

  /// The peer is gone, and loses its credit and its share. What is held counts until it is
  /// released.
  void close() noexcept {
    if (std::exchange(closed_, true)) return;
    set_busy(false);
    budget_.drawn_by_closed_ += drawn_;
    granted_ = terms_.share = 0;
    settle();
  }

 private:
  void wake() noexcept {
    unlink();
    host_.request_turn();
  }

  void settle() noexcept {
    const std::uint64_t used = held_ + granted_ + (closed_ && held_ > 0 ? terms_.overhead : 0);
    const std::uint64_t before = std::exchange(drawn_, used - std::min(used, terms_.share));
    budget_.drawn_ += drawn_ - before;
    if (closed_) budget_.drawn_by_closed_ += drawn_ - before;
    if (drawn_ >= before) return;
    while (Account* waiter = budget_.waiting_.front()) waiter->wake();
  }

  Budget& budget_;
  SessionHost& host_;
  Terms terms_;
  std::uint64_t granted_ = 0;
  std::uint64_t held_ = 0;
  std::uint64_t drawn_ = 0;
  bool busy_ = false;
  bool closed_ = false;
};

/// A worker's limits on what its peers can make it hold.
struct WorkerBudgets {
  /// Announcements get an allowance of their own, 1/32 of the bytes, so that payloads which
  /// fill the budget cannot keep out a message that a receive is waiting for.
  static constexpr std::uint64_t announcements_in(std::uint64_t bytes) noexcept {
    return bytes / 32 / message_overhead;
  }

  /// The reserve keeps other lanes moving when lanes that nobody reads have filled a budget.
  static constexpr std::uint64_t reserve_in(std::uint64_t bytes) noexcept { return bytes / 8; }

  /// For the payloads of running handlers, and their replies. It is apart from the budget, so that
  /// handlers can start, and so make room there, when that is full.
  static constexpr std::uint64_t for_handlers_in(std::uint64_t bytes) noexcept {
    return bytes / 4 * 3;
  }

  /// Roughly the memory that an endpoint's own state takes.
  static constexpr std::uint64_t endpoint_overhead = 4096;

  WorkerBudgets(std::uint64_t for_worker, std::uint64_t for_endpoint) noexcept
      : bytes(for_worker),
        announcements(announcements_in(for_worker)),
        reserve(reserve_in(for_worker)),
        handlers(for_handlers_in(for_worker)),
        endpoint_bytes(for_endpoint) {}

  /// A share lies outside the budgets, so peers that came, used theirs and left could take any
  /// amount of memory. So once their messages fill a budget, new connections get no share.
  [[nodiscard]] bool grants_shares() const noexcept {
    return !bytes.is_left_full() && !handlers.is_left_full();
  }

  Budget bytes;
  Budget announcements;
  Budget reserve;
  Budget handlers;
  std::uint64_t endpoint_bytes;
};

}  // namespace ferry::detail
