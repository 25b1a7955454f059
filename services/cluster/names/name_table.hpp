#pragma once

#include <map>
#include <mutex>
#include <set>

#include "core/runtime/pending.hpp"
#include "services/cluster/records.hpp"

namespace ferry::detail {

class Node;

/// `wrong_type` unless a handle with the interface `wanted` may refer to an actor with `offered`.
Result<void> check_handle_type(std::string_view name, const std::set<std::string>& offered,
                               const std::set<std::string>& wanted);

/// What is behind a `NameRef`. It keeps the handle that it last gave, and so its connection.
class Follower : Immovable {
 public:
  Follower(std::shared_ptr<ClusterState> its_cluster, std::string_view its_name,
           Interface its_interface);
  ~Follower();

  const std::shared_ptr<ClusterState> cluster;
  const std::string name;
  const Interface interface;

  /// How many requests have not been sent. Later ones must go behind them.
  std::atomic<std::size_t> unsent{0};

 private:
  friend class NameTable;

  // These are under the table's lock.
  std::shared_ptr<const NameRecord> record_;
  caf::strong_actor_ptr actor_;
};

/// The names that the mirror shows, and the waits for them.
class NameTable {
 public:
  using Actor = caf::strong_actor_ptr;

  static constexpr std::size_t most_waits = 65536;

  explicit NameTable(ClusterState& cluster) noexcept : cluster_(cluster) {}

  // On the worker's thread.
  void start();
  void end();
  Task<Result<Actor>> lookup(std::string name, Interface interface);

  // Any thread.
  /// `who` is a literal that names the call in dumps.
  Future<Actor> watch(std::string_view name, const Actor& known, Interface interface,
                      const char* who, SourceLine line);
  Actor current(Follower& follower);
  void forget(Follower& follower);

 private:
  class Wait;

  void on_mirrored(const Record* before, const Record* now);
  void begin(Wait& wait);
  void try_finish(Wait& wait, const NameRecord& record);
  Result<Actor> resolve(std::string_view name, const NameRecord& record, Interface interface) const;
  Result<Actor> resolve_entry(std::string_view name, const Directory::Entry& entry,
                              Interface interface) const;

  ClusterState& cluster_;
  std::multimap<std::string, Wait*> waits_;

  /// Held to change the rest, and to read it on another thread.
  std::mutex mutex_;
  Node* node_ = nullptr;  ///< Null after the end.
  std::map<std::string, std::shared_ptr<const NameRecord>> records_;
  std::set<Follower*> followers_;
};

}  // namespace ferry::detail
