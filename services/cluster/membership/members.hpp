#pragma once

#include <map>
#include <mutex>

#include "services/cluster/membership/probe.hpp"
#include "services/cluster/notifier.hpp"

namespace ferry::detail {

/// A member as another knows it, from its `joined` until its `left` or `lost`.
struct KnownMember {
  void finish_checks(Liveness liveness) noexcept {
    checks.append(later_checks);
    finish_all<Liveness>(checks, liveness);
  }

  MemberInfo info;
  MemberRecord record;
  Directory::LeaseId lease = 0;

  bool was_found_dead = false;
  bool has_gone = false;
  Notifier gone;

  /// Until this time it is the last choice for a spawn.
  TimePoint suspected_until;
  bool is_being_probed = false;
  bool needs_probe = false;
  /// Those who wait for the probe under way, and those who asked after it had begun.
  List<Pending<Liveness>> checks;
  List<Pending<Liveness>> later_checks;

  /// Counts of this member's spawns there.
  std::uint64_t spawns_begun = 0;
  std::uint64_t spawns_ended = 0;
};

/// The members that the mirror shows. It tells the `Node` their addresses, and readers the events.
/// Calls are for the worker's thread unless they say otherwise.
class Members {
 public:
  explicit Members(ClusterState& cluster) noexcept : cluster_(cluster) {}

  void start();
  void end();

  /// Any thread. Ordered by name.
  [[nodiscard]] std::vector<MemberInfo> list() const;

  /// Any thread. A queue that gets events for as long as something else keeps it.
  std::shared_ptr<EventQueue> subscribe();

  /// Null if the node is no member.
  [[nodiscard]] std::shared_ptr<KnownMember> find(const caf::node_id& node) const;
  [[nodiscard]] const auto& by_name() const noexcept { return by_name_; }

  /// Probes a member, and ends its lease if it is dead. Done when that has been tried. The probe
  /// begins after this call, because an earlier one may have been answered just before a death.
  Future<Liveness> check(const caf::node_id& node);
  void suspect(const caf::node_id& node);

 private:
  void on_mirrored(const Record* before, const Record* now);
  void add(const Record& key, const MemberRecord& record);
  void remove(const std::shared_ptr<KnownMember>& member, MemberEvent::Kind kind);
  void announce(std::unique_lock<std::mutex> lock, const MemberEvent& event);
  [[nodiscard]] std::vector<MemberInfo> list_locked() const;
  void request_probe(const std::shared_ptr<KnownMember>& member);
  Task<void> run_probes(std::shared_ptr<KnownMember> member);
  Task<void> revoke_lease(KnownMember& dead);

  ClusterState& cluster_;
  std::map<caf::node_id, std::shared_ptr<KnownMember>> by_node_;

  /// Held to change the rest, and to read it on another thread.
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<KnownMember>> by_name_;
  std::vector<std::weak_ptr<EventQueue>> queues_;
  bool ended_ = false;
};

}  // namespace ferry::detail
