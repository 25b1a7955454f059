#pragma once

#include <map>

#include "services/cluster/exit_notice.hpp"
#include "services/cluster/records.hpp"

namespace ferry::detail {

/// The names that this member has published. It is for the worker's thread.
class Publications {
 public:
  explicit Publications(ClusterState& cluster) noexcept : cluster_(cluster) {}

  /// `fencing_number` is 0 unless the actor is a singleton. If the task is destroyed before it is
  /// done, the name is withdrawn.
  Task<Result<void>> publish(std::string name, caf::strong_actor_ptr actor, Interface interface,
                             std::uint64_t fencing_number);
  Task<Result<void>> unpublish(std::string name);

  /// Done when the directory no longer has the name from this member.
  Future<void> withdraw(const std::string& name);

  [[nodiscard]] bool has(const std::string& name) const { return by_name_.contains(name); }

  /// Marks a name as that of an actor which this member has spawned for it.
  void note_placed(const std::string& name);

  /// Withdraws the names of that node's actors, which nobody new could reach. Those that were
  /// spawned for their name are told to exit, so that their supervisors start them elsewhere.
  void on_member_left(const MemberInfo& member);

  /// See `Registration::start`.
  void on_registration(const std::string& key);
  void end();

 private:
  struct Publication {
    caf::strong_actor_ptr actor;
    NameRecord record;
    std::optional<ExitNotice> exit;
    bool is_done = false;
    bool is_placed = false;
  };
  class Attempt;

  Task<Result<void>> check(const std::string& name, const caf::strong_actor_ptr& actor,
                           bool is_singleton);
  Task<Result<void>> enter(const std::string& name, const std::shared_ptr<Publication>& own);
  [[nodiscard]] bool is_current(const std::string& name, const Publication& publication) const;

  ClusterState& cluster_;
  std::map<std::string, std::shared_ptr<Publication>> by_name_;
};

}  // namespace ferry::detail
