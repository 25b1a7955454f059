#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/runtime/loop.hpp"
#include "ferry/directory.hpp"

namespace ferry::detail {

/// A client of a directory: a small table of keys, each of which lives as long as its lease. Calls
/// work from any thread, and its futures belong to the worker that opened it. Calls that are
/// pending together may take effect in any order. They go on if this object is destroyed.
///
/// It reconnects by itself. A call that cannot reach the directory fails within a few seconds, with
/// `timed_out` or `peer_lost`, and may still take effect, even later; each is safe to make again.
/// Every future can be cancelled or given a timeout.
class Directory {
 public:
  /// Never 0, and never used twice, even after a restart.
  using LeaseId = std::uint64_t;

  /// Grows with each change, also across a restart of the directory.
  using Revision = std::uint64_t;

  static constexpr std::size_t most_key_bytes = 1024;
  static constexpr std::size_t most_value_bytes = std::size_t{64} << 10;
  static constexpr std::chrono::hours longest_lease{24};

  struct Lease {
    LeaseId id = 0;
    Nanoseconds time_to_live{};  ///< At least what was asked for.
  };

  struct Entry {
    std::string key;
    std::string value;
    LeaseId lease = 0;
    Revision created = 0;  ///< When the key last began to exist.

    friend bool operator==(const Entry&, const Entry&) = default;
  };

  struct Snapshot {
    std::vector<Entry> entries;  ///< The oldest first.

    /// An embedded directory forgets everything when it stops. These are a random number that
    /// differs after each start, and the time since that start. etcd forgets nothing, so it has 0
    /// and `Nanoseconds::max()`. One that listens on port 0 adds `longest_lease` to its time.
    std::uint64_t incarnation = 0;
    Nanoseconds uptime{};
  };

  /// Called from the worker's ready queue. First comes a snapshot, and then every change in the
  /// directory's order. Another snapshot comes whenever changes may have been missed. A change may
  /// come before or after the answer to the call that made it.
  struct Watcher {
    std::function<void(const Snapshot&)> on_snapshot;
    std::function<void(const Entry&)> on_put;
    std::function<void(const std::string& key)> on_remove;
  };

  /// Any thread. Done when the directory has answered once. It does not try again.
  static Future<std::shared_ptr<Directory>> open(const Worker& worker, std::string address,
                                                 EtcdOptions etcd);

  virtual ~Directory() = default;

  virtual Future<Lease> grant(Nanoseconds time_to_live) = 0;

  /// On success, the lease lasts for its time to live from some moment after this call began. It is
  /// `not_found` if the lease has ended.
  virtual Future<void> renew(LeaseId lease) = 0;

  /// Ends a lease, which may be another client's, and removes its keys. It succeeds if the lease
  /// has ended already.
  virtual Future<void> revoke(LeaseId lease) = 0;

  /// Adds the key unless it exists, and gives the entry that it has afterwards. It is `not_found`
  /// if the lease has ended.
  virtual Future<Entry> create(std::string key, std::string value, LeaseId lease) = 0;

  /// These do nothing, and give false, unless the key exists and has that `created`.
  virtual Future<bool> update(std::string key, Revision created, std::string value) = 0;
  virtual Future<bool> remove(std::string key, Revision created) = 0;

  /// Asks the directory itself, so the answer reflects every change that was done before the call.
  /// It is `not_found` if there is no such key.
  virtual Future<Entry> get(std::string key) = 0;

  /// Call it once. The watcher is never called after this object has been destroyed, but a call
  /// that has begun on the worker may still be running if another thread destroys it.
  virtual void watch(Watcher watcher) = 0;

  /// The IP address from which this process reaches the directory, and so probably other members.
  /// Empty over a Unix socket.
  [[nodiscard]] virtual std::string local_host() const = 0;

  /// On the worker's thread. Whether it knows that it has no connection. With etcd it never does.
  [[nodiscard]] virtual bool is_disconnected() const noexcept = 0;
};

}  // namespace ferry::detail
