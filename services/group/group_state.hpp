#pragma once

#include <deque>
#include <mutex>

#include "actors/worker/state.hpp"
#include "ferry/group.hpp"
#include "services/group/collective/queue.hpp"
#include "services/group/collective/shrinking.hpp"
#include "services/group/member.hpp"

namespace ferry::detail {

/// The state behind a `Group`: its members and the connections to them. Each pair of members has
/// one connection. If both dial at once, the lower rank's dial wins. Calls are for the worker's
/// thread unless they say otherwise.
class GroupState : public std::enable_shared_from_this<GroupState> {
 public:
  static Result<Group> create(WorkerState& worker, int rank,
                              const std::vector<WorkerAddress>& addresses,
                              const GroupOptions& options);
  GroupState(WorkerState& its_worker, std::uint64_t its_id, int its_rank,
             const std::vector<WorkerAddress>& addresses, const GroupOptions& its_options);

  /// A new group of these members, among them this one. They all give the same `purpose`, which
  /// differs from that of every other group made from this one.
  Result<Group> make_subgroup(const std::vector<int>& ranks, std::string_view purpose);

  /// Null if the worker has no such group, or has closed it.
  static std::shared_ptr<GroupState> find(WorkerState& worker, std::uint64_t id);

  /// Accepts or rejects a peer that has dialled the worker's address, with a greeting that names a
  /// group and a rank.
  static void on_request(WorkerState& worker, ConnectionRequest request);

  // Any thread.
  [[nodiscard]] int size() const noexcept { return static_cast<int>(members_.size()); }
  [[nodiscard]] Result<Member*> member(int other);
  [[nodiscard]] std::optional<int> rank_of(const Endpoint& endpoint) const;

  /// Whether every member is new enough for collectives other than the barrier.
  [[nodiscard]] Result<void> check_collectives() const {
    return version_1_rank ? too_old(*version_1_rank) : Result<void>();
  }

  /// The connection to another member, or null if it has not been made.
  [[nodiscard]] const Endpoint* connection_to(int other) const noexcept;
  /// The connection for each round of the butterfly. Empty until all of them have been made.
  [[nodiscard]] const std::vector<EndpointState*>& butterfly_connections() const noexcept {
    return butterfly_connections_;
  }
  /// Whether those connections have been made, and all go through shared memory.
  [[nodiscard]] bool shares_memory() const noexcept { return shares_memory_; }
  /// Starts making the connection to a member, if that has not begun.
  void connect(int other);

  /// Has `operation` proceed once the connection to `other` is made, or has failed.
  void defer(int other, Deferred& operation);
  void withdraw(int other, Deferred& operation) noexcept;

  /// Done when everything is delivered and closed.
  static Task<Result<void>> close(std::shared_ptr<GroupState> self);

  const std::shared_ptr<WorkerState> worker;
  const std::uint64_t id;
  const int rank;
  const GroupOptions options;
  /// The first member that speaks only wire version 1, if any does.
  const std::optional<int> version_1_rank;
  const Butterfly butterfly;
  CollectiveQueue collectives;
  Shrinking shrinking;
  std::atomic<std::uint64_t> splits{0};
  std::uint64_t version_1_barriers = 0;
  /// Why a send found no connection, if it is one whose failure `close` has to report.
  std::optional<Error> undelivered;

 private:
  static Group enlist(WorkerState& worker, std::uint64_t id, int rank,
                      const std::vector<WorkerAddress>& addresses, const GroupOptions& options);
  void delist();
  static Error too_old(int other);
  static Task<Result<void>> dial(std::shared_ptr<GroupState> self, int other);
  void consider(int other, ConnectionRequest request);
  OnOpening recorder_of_rank(int other);
  void connected(int other, Endpoint endpoint, bool dialled);
  void find_butterfly_connections();
  void start_dialling(int other);
  void release(int other);

  std::deque<Member> members_;
  std::vector<EndpointState*> butterfly_connections_;
  bool shares_memory_ = false;
  bool is_subgroup_ = false;
  bool closing_ = false;
  /// Woken whenever a member has no more sends waiting for its connection.
  List<Pending<void>> closers_;

  mutable std::mutex ranks_mutex_;
  std::unordered_map<std::uint64_t, int> ranks_;  ///< By endpoint id.
};

}  // namespace ferry::detail
