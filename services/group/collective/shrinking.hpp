#pragma once

#include "core/runtime/pending.hpp"
#include "ferry/group.hpp"
#include "protocol/collective/survivors.hpp"
#include "services/group/collective/notices.hpp"

namespace ferry::detail {

/// Runs `Survivors` on a group's connections, for `Group::shrink`. Calls are for the worker's
/// thread.
///
/// A rank that loses a peer tells the others, which pass that on and stop listening to the peer. So
/// all come to have the same view, also of a rank that was frozen or has lost only one connection.
class Shrinking final : Survivors::Peers, Immovable {
 public:
  Shrinking(GroupState& group, int rank, int size) : group_(group), survivors_(rank, size) {}

  /// Any thread. Implements `Group::shrink`. The work goes on if the future is cancelled, because
  /// the others count on this rank from then on, and a later call gets its result.
  static Future<Group> start(const std::shared_ptr<GroupState>& group);

  void on_notice(int from, NoticeKind kind, std::string_view body);
  void on_connected(int rank);

  /// Done when no call of `shrink` needs the group's connections, or at `deadline`.
  Task<void> close(TimePoint deadline);

 private:
  class KeepOpen;
  class Wait;

  static Task<Result<Group>> shrink(std::shared_ptr<GroupState> group);
  void begin(Pending<Group>& caller);
  void conclude(Result<Group> outcome);

  bool is_gone(int rank) override;
  [[nodiscard]] bool is_known_gone(int rank) const override { return lost_.contains(rank); }
  void send_report(int rank, const Survivors::Ranks& alive) override;

  Task<Result<Group>> make_group(TimePoint deadline);
  void advance();
  void decide(Survivors::Decision decision);
  void tell_decision(int rank);
  void on_ended(int rank, const Error& ending);
  void note_lost(const Survivors::Ranks& ranks);

  GroupState& group_;
  Survivors survivors_;
  std::optional<Survivors::Decision> decision_;
  std::set<int> lost_;
  std::set<int> dialled_;
  bool has_joined_ = false;
  bool is_running_ = false;
  bool is_kept_open_ = false;
  bool is_closing_ = false;
  bool is_closed_ = false;
  bool has_made_group_ = false;
  List<Pending<Group>> callers_;
  std::optional<Group> unclaimed_;
  /// Set if this rank has made the new group and left it again, after which it cannot rejoin.
  std::optional<Error> final_failure_;
  List<Pending<void>> undecided_;
  List<Pending<void>> closers_;
};

}  // namespace ferry::detail
