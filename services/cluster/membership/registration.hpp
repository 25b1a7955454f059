#pragma once

#include <deque>
#include <map>
#include <optional>

#include "services/cluster/membership/lease_keeper.hpp"
#include "services/cluster/mirror.hpp"

namespace ferry::detail {

/// Keeps the directory's keys of one member as the member wants them, whatever becomes of its calls
/// and its lease. Under each lease the member's own key goes first, so that whoever sees another
/// knows the owner's address. It is for the worker's thread.
class Registration {
 public:
  static constexpr std::size_t most_keys = 65536;

  explicit Registration(ClusterState& cluster);

  /// `on_change` is called with a key that was registered or went to another member, and with an
  /// empty one after each renewal.
  void start(std::function<void(const std::string& key)> on_change);

  /// Fails the waits, and makes no further call. Returns the lease, or 0.
  Directory::LeaseId stop();

  /// As `ClusterState::hold`, but it gives the record that the key then has. If that is another
  /// member's, the key is not held. A key that was dropped and is held again gets a new `created`.
  Future<Record> hold(const std::string& key, std::string_view value);
  Future<void> drop(const std::string& key);

  [[nodiscard]] bool holds(const std::string& key) const;

  /// The key cannot expire before this time. It is in the past if the key is not registered.
  [[nodiscard]] BootClock::Time safe_until(const std::string& key) const;

  [[nodiscard]] LeaseKeeper& lease() noexcept { return lease_; }

  /// Adds to a `timed_out` error why the directory did not answer, if that is known.
  [[nodiscard]] Error explain(const Error& error) const;

 private:
  struct Holding {
    std::optional<std::string> wanted;  ///< None once it is dropped.

    /// What the directory is known to have.
    Directory::Entry stored;
    /// Whether a `create` may have taken effect unseen.
    bool is_uncertain = false;
    /// Whether what the directory has must be removed, even if the key is wanted again.
    bool is_obsolete = false;

    bool was_registered = false;
    bool is_scheduled = false;
    List<Pending<Record>> holders;
    List<Pending<void>> droppers;
  };

  template <class T>
  Future<T> wait_in(List<Pending<T>>& waiting);
  [[nodiscard]] bool is_registered(const Holding& holding) const noexcept;
  void settle(const std::string& key);
  void schedule(const std::string& key, Holding& holding);
  void start_calls();
  Task<void> reconcile(std::string key);
  Task<Result<void>> create(Directory& directory, const std::string& key, Holding& holding);
  Task<Result<void>> update(Directory& directory, const std::string& key, Holding& holding);
  Task<Result<void>> remove(Directory& directory, const std::string& key, Holding& holding);
  Result<void> on_taken(const std::string& key, Holding& holding, const Record& other);
  void on_lease(bool is_new);
  void on_failure(const Error& error);
  void on_mirrored(const Record* before, const Record* now);

  ClusterState& cluster_;
  const std::string member_key_;
  const std::string complete_key_;
  LeaseKeeper lease_;
  std::function<void(const std::string&)> on_change_;
  std::map<std::string, Holding> holdings_;
  std::deque<std::string> due_;
  std::size_t calls_ = 0;
  std::optional<Error> last_failure_;
  bool has_warned_of_name_ = false;
  bool stopped_ = false;
};

}  // namespace ferry::detail
