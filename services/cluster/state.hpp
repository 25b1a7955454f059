#pragma once

#include <atomic>
#include <mutex>
#include <typeindex>

#include "actors/worker/state.hpp"
#include "ferry/cluster.hpp"
#include "services/cluster/mirror.hpp"
#include "services/cluster/notifier.hpp"
#include "services/cluster/records.hpp"

namespace ferry::detail {

class Members;
class NameTable;
class Node;
class Publications;
class Registration;
class Singletons;

/// One membership of a cluster, from the join until it ends. Calls are for its worker's thread
/// unless they say otherwise.
///
/// `Access::state(cluster)` is the pointer that the handles share: the member leaves when the last
/// copy of that goes. `shared_from_this()` keeps only this object, which any thread may destroy.
class ClusterState final : public std::enable_shared_from_this<ClusterState>, public Stoppable {
 public:
  ClusterState(std::shared_ptr<WorkerState> worker, std::shared_ptr<Node> node,
               ClusterOptions options, std::shared_ptr<Directory> directory);
  ~ClusterState() override;

  // Any thread.
  [[nodiscard]] WorkerState& worker() const noexcept { return *worker_; }
  [[nodiscard]] Worker worker_handle() const { return Access::make<Worker>(worker_); }
  [[nodiscard]] Loop& loop() const noexcept { return worker_->loop(); }
  [[nodiscard]] const MemberInfo& self() const noexcept { return self_; }
  [[nodiscard]] const ClusterOptions& options() const noexcept { return options_; }
  [[nodiscard]] Members& members() const noexcept { return *members_; }
  [[nodiscard]] NameTable& names() const noexcept { return *names_; }
  [[nodiscard]] bool is_leaving() const noexcept { return leaving_; }
  [[nodiscard]] bool has_ended() const noexcept { return ended_; }
  /// The `closed` error of calls after the end.
  [[nodiscard]] Error ended_error() const;

  /// Only until the end, because the CAF system may go after that.
  [[nodiscard]] Node& node() const noexcept { return *node_; }

  /// Keeps `key` in the directory until `drop` or the end, and registers it again after a restart
  /// of the directory or a lost lease. Holding it again changes the value. The future is done when
  /// the directory has the value. It is `refused` if another member has the key, which is then not
  /// held. If it is cancelled, or `timed_out` after `options().timeout`, the key is still held.
  Future<void> hold(std::string key, std::string_view value);

  /// Done when the directory no longer has this member's key. The removal goes on if the future is
  /// dropped or times out.
  Future<void> drop(const std::string& key);

  /// The keys that start with "members/", "names/", "offers/", "locks/" and "marks/" are the
  /// cluster's own. By the time a key appears, its owner's address has been given to the `Node`.
  [[nodiscard]] Mirror& mirror() noexcept { return mirror_; }

  /// Done when the mirror has every change that the directory had made before the call. It costs a
  /// write, which every member is sent. It is `timed_out` after `options().timeout`.
  Future<void> catch_up();

  /// Whether the last attempt to reach the directory failed, or is overdue.
  [[nodiscard]] bool is_directory_away() const noexcept;

  /// Any thread. The state of a service in this membership. There is one object of each type, made
  /// on first use as `T(ClusterState&)`. It is dropped after the `on_end` calls.
  template <class T>
  std::shared_ptr<T> service_state() {
    const std::lock_guard lock(service_states_mutex_);
    std::shared_ptr<void>& slot = service_states_[typeid(T)];
    if (!slot) slot = std::make_shared<T>(*this);
    return std::static_pointer_cast<T>(slot);
  }

  /// Calls `callback` once, when the member has left or its worker stops. It must then let go of
  /// every actor, and finish every wait.
  void on_end(std::function<void(const Error& why)> callback);

  /// A member that leaves waits briefly for `is_ready()` before it tells the directory, while the
  /// others can still reach it. That is called then, and again after each `review_leave`.
  void before_leave(std::function<bool()> is_ready) {
    before_leave_.push_back(std::move(is_ready));
  }
  void review_leave() { changed_.notify(); }

  /// Whether `leave` has begun. Without it, the end is to look like a crash to the others.
  [[nodiscard]] bool is_departing() const noexcept { return departing_; }

  // The rest is for the cluster's own parts.

  /// Null after the end. A task keeps a copy while it waits for a call.
  [[nodiscard]] std::shared_ptr<Directory> directory() const noexcept { return directory_; }
  [[nodiscard]] Registration& registration() const noexcept { return *registration_; }
  [[nodiscard]] Publications& publications() const noexcept { return *publications_; }
  [[nodiscard]] Singletons& singletons() const noexcept { return *singletons_; }

  /// Any thread. A pointer to one of its parts, which keeps this object.
  template <class Part>
  std::shared_ptr<Part> share(Part* part) {
    return {shared_from_this(), part};
  }

  /// Waits until `is_met()`, which is tried after each change of the mirror.
  Task<Result<void>> until(std::function<bool()> is_met, TimePoint deadline);
  Task<Result<void>> until_mirrored(Directory::Revision revision, TimePoint deadline);

  /// Stops waiting for a member to register again after a restart of the directory.
  void drop_kept_keys(const caf::node_id& owner);

  /// Starts mirroring, and enters the member in the directory.
  Task<Result<void>> enter(WorkerAddress address, TimePoint deadline);

  /// Any thread. With `hand_over`, it waits for other members to run its singletons.
  Future<void> leave(bool hand_over);

  /// Ends the membership here, and tells the directory nothing.
  void end();

 private:
  void on_executor_close() noexcept override { end(); }
  void start_mirroring();
  void on_snapshot(const Directory::Snapshot& snapshot);
  Task<void> expire_kept_keys();
  Task<Result<void>> wait_for_mark(std::uint64_t mark);
  Task<Result<void>> claim_name(TimePoint deadline);
  Task<void> depart();
  Task<void> await_services();
  Task<Result<void>> sign_off();
  Task<Result<void>> await_briefly(Future<void> call);

  const std::shared_ptr<WorkerState> worker_;
  std::shared_ptr<Node> node_;
  const ClusterOptions options_;
  const MemberInfo self_;
  std::shared_ptr<Directory> directory_;
  Mirror mirror_;
  Notifier changed_;
  const std::unique_ptr<Registration> registration_;
  const std::unique_ptr<Members> members_;
  const std::unique_ptr<NameTable> names_;
  const std::unique_ptr<Publications> publications_;
  const std::unique_ptr<Singletons> singletons_;

  std::mutex service_states_mutex_;
  std::map<std::type_index, std::shared_ptr<void>> service_states_;
  std::vector<std::function<void(const Error&)>> on_end_;
  std::vector<std::function<bool()>> before_leave_;
  std::shared_ptr<ClusterState> alive_;  ///< From `enter` until the end.
  caf::actor agent_;
  MemberRecord record_;
  std::uint64_t last_mark_ = 0;
  bool expires_kept_keys_ = false;

  List<Pending<void>> leavers_;
  Result<void> departure_ = Error(Errc::closed, "the member's worker has stopped");
  bool departing_ = false;
  bool hands_over_ = true;
  std::atomic<bool> leaving_{false};
  std::atomic<bool> ended_{false};
};

}  // namespace ferry::detail
