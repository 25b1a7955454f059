#pragma once

#include <caf/node_id.hpp>
#include <functional>
#include <map>
#include <optional>

#include "services/cluster/directory/directory.hpp"

namespace ferry::detail {

/// A key of the directory, as a member holds it.
struct Record {
  std::string key;
  std::string value;   ///< As it was given to `ClusterState::hold`.
  caf::node_id owner;  ///< The member that holds it.
  Directory::LeaseId lease = 0;
  Directory::Revision created = 0;

  /// Set if the directory has restarted, and the owner has not registered the key again yet. It is
  /// the time at which the mirror gives the key up.
  std::optional<TimePoint> kept_until = {};
};

/// One member's copy of the directory's keys. It is for the worker's thread.
class Mirror {
 public:
  /// Called from the ready queue after each change, in the directory's order. `before` is null for
  /// a new key, and `now` for one that has gone. Both are set, with the same owner, if the value
  /// has changed or the key was registered again after a restart of the directory.
  using Observer = std::function<void(const Record* before, const Record* now)>;

  /// Null if there is no such key.
  [[nodiscard]] const Record* find(std::string_view key) const;

  /// Whether the key of `record` still exists, and has not been created anew.
  [[nodiscard]] bool has(const Record& record) const {
    const Record* found = find(record.key);
    return found != nullptr && found->created == record.created;
  }

  /// Ordered by key. The pointers are valid until the next change.
  [[nodiscard]] std::vector<const Record*> under(std::string_view prefix) const;

  /// Reports later changes to the keys under `prefix`, until the membership ends. An observer may
  /// call this too.
  void observe(std::string prefix, Observer observer);

  /// The greatest `created` so far. Every change up to that one is in the mirror.
  [[nodiscard]] Directory::Revision revision() const noexcept { return revision_; }

  /// When the directory last started with no keys, or later. None if it forgets nothing.
  [[nodiscard]] std::optional<TimePoint> directory_start() const noexcept { return start_; }

  /// If the directory has restarted, each key that it lacks is kept for `grace(key's owner)`.
  void on_snapshot(const Directory::Snapshot& snapshot,
                   const std::function<Nanoseconds(const caf::node_id&)>& grace);
  void on_put(const Directory::Entry& entry);
  void on_remove(const std::string& key);

  /// Gives up the kept keys for which `is_due` holds. Returns the earliest `kept_until` of the
  /// rest.
  std::optional<TimePoint> drop_kept(const std::function<bool(const Record&)>& is_due);

  /// Forgets the keys and the observers, and tells nobody.
  void clear();

 private:
  void report(const Record* before, const Record* now);

  std::map<std::string, Record, std::less<>> records_;
  std::vector<std::shared_ptr<const std::pair<std::string, Observer>>> observers_;
  std::optional<std::uint64_t> incarnation_;
  std::optional<TimePoint> start_;
  Directory::Revision revision_ = 0;
};

}  // namespace ferry::detail
