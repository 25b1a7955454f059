#pragma once

#include <algorithm>
#include <cstdint>

#include "actors/protocol/wire.hpp"
#include "ferry/detail/list.hpp"

namespace ferry::detail {

class Account;

/// A quantity, of bytes or of announcements, that a worker's endpoints draw on beyond their shares.
class Budget : Immovable {
 public:
  explicit Budget(std::uint64_t total) noexcept : total_(total) {}

 private:
  friend Account;

  std::uint64_t total_;
  std::uint64_t drawn_ = 0;
  std::uint64_t accounts_ = 0;
  List<Account> waiting_;
};

/// One endpoint's use of a budget: what its peer may still send, and what is held for it.
class Account : public ListNode<Account> {
 public:
  struct Terms {
    std::uint64_t share;   ///< Always available, and granted from the start.
    std::uint64_t limit;   ///< The most that it may use.
    std::uint64_t window;  ///< The most that is worth granting ahead.
  };

  Account(Budget& budget, const Terms& terms, SessionHost& host) noexcept
      : budget_(budget), host_(host), terms_(terms), granted_(terms.share), window_(terms.share) {
    terms_.limit = std::max(terms.limit, terms.share);
    ++budget_.accounts_;
  }

  [[nodiscard]] std::uint64_t granted() const noexcept { return granted_; }
  [[nodiscard]] std::uint64_t held() const noexcept { return held_; }
  [[nodiscard]] bool running_low() const noexcept { return granted_ <= window_ / 2; }

  /// How much more could be held now, and at best. Unused credit does not count against that, or a
  /// large message within the limit might never fit. So the limit can be passed by one window.
  [[nodiscard]] std::uint64_t room_to_hold() const noexcept {
    const std::uint64_t others = std::min(budget_.drawn_ - drawn_, budget_.total_);
    const std::uint64_t most = std::min(terms_.limit, terms_.share + budget_.total_ - others);
    return most - std::min(most, held_);
  }
  [[nodiscard]] std::uint64_t capacity() const noexcept {
    return std::min(terms_.limit, terms_.share + budget_.total_);
  }

  /// The peer has used some of its grant. False if it had not that much.
  [[nodiscard]] bool spend(std::uint64_t amount) noexcept {
    if (amount > granted_) return false;
    granted_ -= amount;
    return true;
  }

  /// How much could be granted now. All windows together are a sixteenth of the budget.
  /// A `frugal` account stays within its share.
  [[nodiscard]] std::uint64_t grantable(bool frugal) noexcept {
    const std::uint64_t fair = std::min(terms_.limit, budget_.total_ / budget_.accounts_) / 16;
    window_ = frugal ? terms_.share : std::clamp(fair, terms_.share, terms_.window);
    const std::uint64_t wanted =
        std::min(room_to_hold(), frugal ? window_ - std::min(window_, held_) : window_);
    return wanted - std::min(wanted, granted_);
  }

  void grant(std::uint64_t amount) noexcept {
    granted_ += amount;
    settle();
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

  /// The peer is gone: so are its grant and its share. What is held counts until it is released.
  void close() noexcept {
    unlink();
    --budget_.accounts_;
    granted_ = terms_.share = 0;
    settle();
  }

 private:
  void wake() noexcept {
    unlink();
    host_.request_turn();
  }

  void settle() noexcept {
    const std::uint64_t used = held_ + granted_;
    const std::uint64_t before = std::exchange(drawn_, used - std::min(used, terms_.share));
    budget_.drawn_ += drawn_ - before;
    if (drawn_ >= before) return;
    while (Account* waiter = budget_.waiting_.front()) waiter->wake();
  }

  Budget& budget_;
  SessionHost& host_;
  Terms terms_;
  std::uint64_t granted_;
  std::uint64_t window_;
  std::uint64_t held_ = 0;
  std::uint64_t drawn_ = 0;
};

}  // namespace ferry::detail
