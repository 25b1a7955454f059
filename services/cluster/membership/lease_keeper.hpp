#pragma once

#include <functional>

#include "services/cluster/directory/directory.hpp"
#include "services/cluster/membership/boot_clock.hpp"
#include "services/cluster/notifier.hpp"

namespace ferry::detail {

class ClusterState;

/// An embedded directory forgets its leases when it stops, and a newcomer cannot know how long they
/// were. So no member relies on a renewal there for longer than this, and none claims a singleton
/// until the directory has been up for as long. Every member must agree on the number.
inline constexpr std::chrono::seconds longest_reliance{3};

/// The pause before a call to the directory is made again.
inline constexpr std::chrono::milliseconds directory_retry_pause{50};

/// Whether a call to the directory would only fail again.
bool is_permanent_failure(const Error& error) noexcept;

/// Renews a member's lease, and gets a new one when it has ended. It is for the worker's thread.
class LeaseKeeper {
 public:
  explicit LeaseKeeper(ClusterState& cluster) noexcept : cluster_(cluster) {}

  /// Calls `on_confirmed(is_new)` after each grant and each renewal, and `on_failed` for each call
  /// that the directory did not answer.
  void start(std::function<void(bool is_new)> on_confirmed,
             std::function<void(const Error&)> on_failed);
  void stop();

  /// 0 while there is none.
  [[nodiscard]] Directory::LeaseId id() const noexcept { return lease_.id; }

  /// The lease cannot run out before this time.
  [[nodiscard]] BootClock::Time safe_until() const noexcept;

  /// Whether the last call failed, or the renewals are overdue.
  [[nodiscard]] bool is_failing() const noexcept;

  /// For when the lease may have ended.
  void renew_now();

 private:
  Task<void> keep();
  void renew(Directory& directory);
  void on_failure(const Error& error);
  [[nodiscard]] Nanoseconds interval() const noexcept;

  ClusterState& cluster_;
  std::function<void(bool)> on_confirmed_;
  std::function<void(const Error&)> on_failed_;
  Directory::Lease lease_;
  BootClock::Time confirmed_;  ///< When the last call that succeeded began.
  TimePoint next_call_;
  Notifier wake_;
  bool failing_ = false;
  bool stopped_ = false;
};

}  // namespace ferry::detail
