#pragma once

#include "core/runtime/pending.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/task.hpp"
#include "protocol/mailbox/label.hpp"
#include "services/group/collective/collective.hpp"

namespace ferry::detail {

/// How many of a group's collectives run at a time. Later ones wait for the oldest. So no more
/// summaries wait at a peer than a lane can always announce, and each pipeline has a lane to
/// itself.
inline constexpr std::uint32_t most_running = collective_channels;

constexpr Tag summary_tag(std::uint64_t collective) noexcept {
  return Tag(collective).in(barrier_channel);
}
constexpr Tag pipeline_tag(std::uint64_t collective) noexcept {
  return Tag(collective).in(collective_channel(collective % most_running));
}

/// A group's unfinished collectives, which are numbered from 1, and whether the group is broken.
///
/// A collective that cannot go on breaks the group from its number on. Every rank that learns of
/// that tells all that it is connected to, then or later. A rank that waits for another is
/// connected to it, so nobody waits for a rank that has given up.
class CollectiveQueue : Immovable {
 public:
  CollectiveQueue(GroupState& group, Nanoseconds timeout);

  /// Whether a new collective would be the only one, and could succeed.
  [[nodiscard]] bool is_idle() const noexcept { return count_ == 0 && !cause_; }
  [[nodiscard]] std::uint64_t next_number() const noexcept { return last_number_ + 1; }
  /// For a collective that has ended within its call, and so was never added.
  void count_ended() noexcept { ++last_number_; }

  /// Returns the collective's number.
  std::uint64_t add(Collective& collective);
  void remove(Collective& collective) noexcept;

  [[nodiscard]] bool admits(std::uint64_t number) const noexcept {
    return number < unfinished_.front()->number() + most_running;
  }

  [[nodiscard]] bool is_closing() const noexcept { return closing_; }

  /// The deadline of a collective that starts now.
  TimePoint start_deadline();

  /// Why the collective of that number must fail, or null.
  [[nodiscard]] const Error* failure_of(std::uint64_t number) const noexcept {
    return cause_ && number >= broken_from_ ? &*cause_ : nullptr;
  }

  /// Fails the collectives from `number` on, here and on every rank. The first cause is kept.
  void break_from(std::uint64_t number, const Error& cause);
  /// The same for those that this rank has not called yet.
  void break_after_last(const Error& cause) { break_from(last_number_ + 1, cause); }
  /// The same for the end of a peer's connection.
  void on_peer_lost(std::uint64_t number, const Error& error);

  void on_notice(std::string_view body);
  void on_connected(int rank);

  /// Done when no collective is left, and the other ranks know of any failure. Those that are still
  /// running at `deadline` break the group.
  Task<Result<void>> close(TimePoint deadline);

 private:
  void on_alarm();
  void tell(int rank);
  void discard_leftovers(int rank);
  Future<void> emptied();

  GroupState& group_;
  const Nanoseconds timeout_;
  List<Collective> unfinished_;
  std::size_t count_ = 0;
  std::uint64_t last_number_ = 0;
  /// It is set no later than the earliest deadline.
  Alarm alarm_;
  std::optional<Error> cause_;
  std::uint64_t broken_from_ = 0;
  bool closing_ = false;
  bool discards_leftovers_ = false;
  List<Pending<void>> closers_;
};

}  // namespace ferry::detail
