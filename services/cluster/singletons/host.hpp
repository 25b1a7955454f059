#pragma once

#include "services/cluster/exit_notice.hpp"
#include "services/cluster/notifier.hpp"
#include "services/cluster/records.hpp"
#include "services/cluster/singletons/term.hpp"

namespace ferry::detail {

/// One member's part in one singleton: it stands by while another has the lock, claims the lock
/// when it is free, and runs the actor while it has it. It is for the worker's thread.
class SingletonHost : public std::enable_shared_from_this<SingletonHost> {
 public:
  SingletonHost(std::shared_ptr<ClusterState> cluster, std::string name, StartSingleton start);

  /// Goes on until `withdraw` or `end`.
  Task<void> run();

  /// Stops the actor in good order, gives the lock up, and claims it no more.
  void withdraw();

  /// Kills the actor.
  void end();

  /// Whether its actor is starting, running or stopping.
  [[nodiscard]] bool is_hosting() const noexcept { return term_ != nullptr; }

  void on_lock_removed(const Record& lock);

  /// Makes it look at the mirror and the registration again.
  void wake();

 private:
  [[nodiscard]] TimePoint earliest_claim() const;
  Task<bool> stand_by();
  void monitor(const caf::node_id& holder);
  Task<bool> claim();
  Task<Result<void>> host();
  Task<Result<void>> start_and_publish();
  Result<void> adopt(const Started& started);
  Task<void> stop_actor();
  void release_actor();
  Task<void> wait_until(std::function<bool()> is_met, TimePoint deadline);
  [[nodiscard]] bool must_stop() const;

  const std::shared_ptr<ClusterState> cluster_;
  const std::string name_;
  const std::string lock_key_;
  const StartSingleton start_;
  Notifier wake_;
  bool withdrawn_ = false;

  // While it stands by.
  caf::node_id monitored_;
  std::optional<ExitNotice> holder_exit_;
  TimePoint next_monitor_;
  std::size_t monitors_lost_ = 0;

  // While it hosts.
  std::shared_ptr<Term> term_;
  std::uint64_t fencing_number_ = 0;
  caf::strong_actor_ptr actor_;
  std::optional<ExitNotice> actor_exit_;
  std::optional<caf::error> exit_reason_;
};

}  // namespace ferry::detail
