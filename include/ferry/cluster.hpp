#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ferry/actor.hpp"
#include "ferry/directory.hpp"

// Membership, cluster-wide names, placement and singletons. docs/cluster.md is the guide.

namespace ferry {

namespace detail {
class ClusterState;
}

using Labels = std::map<std::string, std::string>;

struct ClusterOptions {
  /// The directory's address, or "etcd://host:port,host:port". Empty for the `cluster` option.
  std::string directory = {};

  /// Unique among the members. Empty for the host's name and the process id.
  std::string name = {};
  Labels labels = {};

  /// How long the directory keeps a member that it does not hear from.
  Duration lease = std::chrono::seconds(3);

  /// How long `join` tries to reach the directory.
  Duration timeout = std::chrono::seconds(30);

  EtcdOptions etcd = {};
};

struct MemberInfo {
  std::string name;
  Labels labels;
  caf::node_id node;
};

struct MemberEvent {
  enum class Kind : std::uint8_t { joined, left, lost };

  Kind kind{};
  MemberInfo member;
};

/// One reader's queue of events. It starts with a `joined` for each member that is there already.
class MemberEvents {
 public:
  Future<MemberEvent> next() const;
};

/// Which member an actor is spawned on.
struct Placement {
  enum class Pick : std::uint8_t { any, least_loaded };

  std::string member = {};  ///< If not empty, only the member of this name.
  Labels labels = {};       ///< Only members that have all of these.
  Pick pick = Pick::any;

  /// Whether the actor is killed when the node that spawned it is lost.
  bool linked = false;
};

/// Refers to whichever actor has a name now.
template <class Handle = caf::actor>
class NameRef {
 public:
  /// Null while nobody has the name.
  [[nodiscard]] Handle get() const;

  /// Waits until somebody has the name, and then sends one request. It is never sent again.
  template <class T = void, class... Args>
  Future<T> request(Args&&... args) const;
};

/// A process's membership of a cluster. Every call works from any thread.
class Cluster {
 public:
  static Future<Cluster> join(const Worker& worker, ClusterOptions options = {});

  Cluster(Cluster&&) noexcept;
  Cluster& operator=(Cluster other) noexcept;
  ~Cluster();
  [[nodiscard]] Cluster clone() const;

  [[nodiscard]] MemberInfo self() const;
  [[nodiscard]] std::vector<MemberInfo> members() const;
  [[nodiscard]] MemberEvents events() const;
  /// Sends the same events to `observer` as messages, until it exits.
  void send_events(const caf::actor& observer) const;

  template <class Handle>
  Future<void> publish(std::string_view name, const Handle& actor) const;
  Future<void> unpublish(std::string_view name) const;
  template <class Handle = caf::actor>
  Future<Handle> lookup(std::string_view name) const;
  template <class Handle = caf::actor>
  Future<Handle> watch(std::string_view name, const Handle& known = {}) const;
  template <class Handle = caf::actor>
  NameRef<Handle> follow(std::string_view name) const;

  template <class Handle = caf::actor, class... Args>
  Future<Handle> spawn(const Placement& where, std::string_view type, Args&&... args) const;
  template <class Handle = caf::actor, class... Args>
  Future<std::vector<Handle>> spawn_all(const Placement& where, std::string_view type,
                                        Args&&... args) const;

  /// Offers this member as a host of the singleton `name`. When it wins the name,
  /// `start(std::uint64_t fencing_number)` makes the actor, and returns it as a `Start` does.
  template <class F>
  Future<void> singleton(std::string_view name, F start) const;

  Future<void> leave() &&;

 private:
  friend detail::Access;

  std::shared_ptr<detail::ClusterState> state_;
};

}  // namespace ferry
