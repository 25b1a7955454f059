#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "services/cluster/directory/backend.hpp"

namespace ferry::detail::directory {

/// The keys and leases of an embedded directory. It does no I/O and reads no clock.
class Table {
 public:
  static constexpr std::size_t most_keys = 262'144;
  static constexpr std::size_t most_leases = 65'536;
  static constexpr std::size_t most_bytes = std::size_t{64} << 20;

  /// Lease ids and revisions count up from `seed`.
  explicit Table(std::uint64_t seed) noexcept : last_number_(seed) {}

  Result<Reply> apply(const Request& request, TimePoint now);

  void expire(TimePoint now);
  /// `TimePoint::max()` if there is no lease.
  [[nodiscard]] TimePoint next_expiry() const noexcept;

  /// Gives each lease its whole time again. It does so once between two renewals, so that a lease
  /// ends even if this is called again and again.
  void extend_leases(TimePoint now);

  /// The records of all changes since the last call.
  std::string take_changes() noexcept { return std::exchange(changes_, {}); }
  [[nodiscard]] bool has_changes() const noexcept { return !changes_.empty(); }

  /// The records of a snapshot.
  [[nodiscard]] std::string snapshot() const;

 private:
  struct Lease {
    Nanoseconds time_to_live{};
    TimePoint deadline = {};
    bool extended = false;
    std::set<std::string> keys = {};
  };

  Result<Reply> grant(Nanoseconds time_to_live, TimePoint now);
  void restart(LeaseId id, Lease& lease, TimePoint now);
  void revoke(LeaseId id);
  Result<Reply> create(const Request& request);
  Result<Reply> update(Entry& entry, const std::string& value);
  void remove(const std::string& key);
  [[nodiscard]] Entry* find(const std::string& key);
  [[nodiscard]] Result<void> check_room(std::size_t more_bytes) const;

  std::uint64_t last_number_;
  std::map<Revision, Entry> entries_;
  std::unordered_map<std::string, Revision> created_by_key_;
  std::unordered_map<LeaseId, Lease> leases_;
  std::set<std::pair<TimePoint, LeaseId>> deadlines_;
  std::size_t bytes_ = 0;
  std::string changes_;
};

}  // namespace ferry::detail::directory
