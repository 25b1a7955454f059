#pragma once

#include "protocol/mailbox/match_entries.hpp"

namespace ferry::detail {

/// Follows a receive from the moment that it has matched a message to its end.
///
/// A sender can cancel a large message until its payload moves, without asking. The receive that
/// had matched it must then get the sender's next message, which a later receive may have matched.
/// So that later receive is *held* until the earlier match is *firm*, which means that it can no
/// longer be cancelled. If it is withdrawn instead, each receive takes over the message of the one
/// behind it. `Mailbox` describes the functions that it has too.
class Matches : Immovable {
 public:
  /// The mailbox's queues, for a receive or a message whose match has come undone.
  class Queues {
   public:
    virtual void seek(Receive& receive) noexcept = 0;
    virtual void offer(Arrival& arrival) noexcept = 0;

   protected:
    ~Queues() = default;
  };

  Matches(Queues& queues, std::uint64_t largest_kept, DeviceCopier* copier) noexcept
      : queues_(queues), largest_kept_(largest_kept), copier_(copier) {}

  /// Why the receive would misread the message, if it would.
  static std::optional<Error> objection_to(const Receive& receive, const Arrival& arrival);

  /// Ends the receive if it can, and otherwise starts the payload and keeps the match. After an
  /// error, which is for want of memory, the two are not matched.
  Result<void> begin(Receive& receive, Arrival& arrival) noexcept;

  /// Whether `receive` may end now with a message under `tag`, or must be held.
  static bool may_finish(const Source& source, const Receive& receive, Tag tag) noexcept;

  /// Ends or rematches the held receives of `source` that no longer have to wait.
  void review(Source& source) noexcept;

  static void unpair(Receive& receive) noexcept;
  /// Fails a receive whose buffer may have been a payload's target.
  void fail_claimant(Receive& receive, const Error& error) const noexcept;

  void cancel(Receive& receive, const Error& reason) noexcept;
  void abandon(Receive& receive, const Error& reason) noexcept;
  [[nodiscard]] bool give_up(Receive& receive, const Error& reason) noexcept;
  void firm_up(Arrival& arrival) noexcept;
  void stop_holding(Source& source) noexcept;
  void landed(Arrival& arrival) noexcept;

  /// False, with nothing done, unless the message's claimant could take over another's.
  [[nodiscard]] bool withdraw(Arrival& arrival) noexcept;

 private:
  Result<void> start_fetch(Receive& receive, Arrival& arrival) const noexcept;
  static void pair_up(Receive& receive, Arrival& arrival) noexcept;
  template <class Found>
  static bool find_rival(const Source& source, const Receive& receive, Tag tag,
                         Found found) noexcept;
  static void pass_rivals(const Source& source, const Receive& receive, Tag tag) noexcept;
  void finish_or_hold(Receive& receive, Arrival& arrival) noexcept;
  void hand_over(Receive& receive, Arrival& arrival) noexcept;
  void relocate(Receive& receive, Arrival& arrival) noexcept;
  static Receive* successor_of(const Source& source, const Receive& displaced) noexcept;
  static void take_over(Source& source, Receive& displaced) noexcept;
  void rematch(Source& source, Receive& displaced) noexcept;
  static bool move_out_of(const Receive& claimant, Arrival& arrival) noexcept;

  Queues& queues_;
  std::uint64_t largest_kept_;
  DeviceCopier* copier_;
};

}  // namespace ferry::detail
