#pragma once

#include <map>

#include "services/cluster/notifier.hpp"
#include "services/cluster/records.hpp"
#include "services/cluster/singletons/watchdog.hpp"

namespace ferry::detail {

class SingletonHost;

/// The singletons that this member offers to host. It is for the worker's thread.
class Singletons {
 public:
  explicit Singletons(ClusterState& cluster) noexcept : cluster_(cluster) {}

  void start();
  void end();

  /// If the task fails or is destroyed before it is done, there is no offer.
  Task<Result<void>> offer(std::string name, StartSingleton start);

  /// Withdraws every offer. Done when the actors have stopped, with the names of those that ran.
  Task<std::vector<std::string>> withdraw();

  /// Whether each of these runs on another member, or has no other member to run on.
  [[nodiscard]] bool run_elsewhere(const std::vector<std::string>& names) const;

  /// See `Registration::start`.
  void on_registration(const std::string& key);
  void wake_all();

  // For the hosts.
  /// Has the watchdog end `term` at its deadline.
  Result<void> enforce(std::shared_ptr<Term> term);
  void on_host_stopped() noexcept { host_stopped_.notify(); }

 private:
  class Attempt;

  [[nodiscard]] std::string offer_key(const std::string& name) const;
  [[nodiscard]] SingletonHost* find(const std::string& key, std::string_view prefix) const;

  ClusterState& cluster_;
  std::map<std::string, std::shared_ptr<SingletonHost>> hosts_;
  std::unique_ptr<Watchdog> watchdog_;
  Notifier host_stopped_;
};

}  // namespace ferry::detail
