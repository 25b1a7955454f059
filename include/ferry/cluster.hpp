#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ferry/actor.hpp"
#include "ferry/directory.hpp"

// Membership, cluster-wide names, placement and singletons. docs/cluster.md is the guide.

namespace ferry {

/// At most 64. A key has 1 to 255 bytes, and a value up to 255.
using Labels = std::map<std::string, std::string>;

struct ClusterOptions {
  /// The directory's address, or "etcd://host:port,host:port". Empty for the `cluster` option.
  std::string directory = {};

  /// Unique among the members. Empty for the host's name and the process id.
  std::string name = {};
  Labels labels = {};

  /// How long the directory keeps a member that it does not hear from: 100 ms to 1 hour.
  Duration lease = std::chrono::seconds(3);

  /// How long `join`, and each later call that needs the directory, tries to reach it.
  Duration timeout = std::chrono::seconds(30);

  EtcdOptions etcd = {};

  /// Whether other members may end this one's lease as soon as its port refuses them. Turn it off
  /// behind a firewall that rejects connections, where a living member can look dead.
  bool fast_failover = true;
};

struct MemberInfo {
  std::string name;
  Labels labels;
  caf::node_id node;

  friend bool operator==(const MemberInfo&, const MemberInfo&) = default;
};

struct MemberEvent {
  enum class Kind : std::uint8_t {
    joined,
    left,
    lost,
    /// The reader fell behind, and events were dropped. `member` is empty, and a `joined` follows
    /// for each present member.
    overflow,
  };

  Kind kind{};
  MemberInfo member;
};

/// The kind's name as it is spelled above.
std::string_view to_string(MemberEvent::Kind kind) noexcept;

struct NameInfo {
  std::string name;
  std::string member;  ///< Where the actor runs.
  bool singleton = false;
  std::uint64_t fencing_number = 0;  ///< 0 unless it is a singleton.
};

/// Both lists are ordered by name.
struct ClusterInfo {
  std::vector<MemberInfo> members;
  std::vector<NameInfo> names;
};

/// Reads the directory without joining, and tries only once. Of the options it uses `directory`,
/// `timeout` and `etcd`.
Future<ClusterInfo> describe_cluster(const Worker& worker, const ClusterOptions& options = {});

/// Which member an actor is spawned on, and on what terms.
struct Placement {
  enum class Pick : std::uint8_t { any, least_loaded };

  std::string member = {};  ///< If not empty, only the member of this name.
  Labels labels = {};       ///< Only members that have all of these.
  Pick pick = Pick::any;

  /// Whether the actor ends when its member has no connection to the spawner left.
  bool linked = false;

  /// If not empty, the actor is published in the cluster under this name, or killed if that fails.
  std::string publish_as = {};
};

namespace detail {

class ClusterState;
class EventQueue;
class Follower;

using StartSingleton = std::function<Start(std::uint64_t fencing_number)>;

// The untyped forms of the templates below.
struct ClusterCalls {
  using Actor = caf::strong_actor_ptr;

  static Future<void> publish(ClusterState& cluster, std::string_view name, Actor actor,
                              Interface interface);
  static Future<Actor> lookup(ClusterState& cluster, std::string_view name, Interface interface);
  static Future<Actor> watch(ClusterState& cluster, std::string_view name, const Actor& known,
                             Interface interface, SourceLine line);
  static std::shared_ptr<Follower> follow(ClusterState& cluster, std::string_view name,
                                          Interface interface);
  static Actor current(Follower& follower);
  static Future<caf::message> request(const std::shared_ptr<Follower>& follower,
                                      caf::message message);
  static Future<Actor> spawn(ClusterState& cluster, const Placement& where, std::string_view type,
                             caf::message arguments, Interface interface);
  static Future<std::vector<Actor>> spawn_all(ClusterState& cluster, const Placement& where,
                                              std::string_view type, caf::message arguments,
                                              Interface interface);
  static Future<void> singleton(ClusterState& cluster, std::string_view name, StartSingleton start);
};

template <class Handle>
Future<Handle> as_handle(Future<caf::strong_actor_ptr> actor) {
  return map_future(std::move(actor), [](const caf::strong_actor_ptr& found) {
    return caf::actor_cast<Handle>(found);
  });
}

}  // namespace detail

/// One reader's queue of events. It starts with a `joined` for each member that is there already.
class MemberEvents {
 public:
  MemberEvents(MemberEvents&&) noexcept = default;
  MemberEvents& operator=(MemberEvents&&) noexcept = default;

  /// It is `closed` once this member has left and the queue is empty. Cancelling loses no event.
  Future<MemberEvent> next() const;

 private:
  friend detail::Access;
  explicit MemberEvents(std::shared_ptr<detail::EventQueue> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<detail::EventQueue> state_;
};

/// Refers to whichever actor has a name now. It can be copied, and used from any thread.
template <class Handle = caf::actor>
class NameRef {
 public:
  /// Null while nobody has the name, or an actor of another type.
  [[nodiscard]] Handle get() const {
    return caf::actor_cast<Handle>(detail::ClusterCalls::current(detail::live(state_, "NameRef")));
  }

  /// Waits until somebody has the name, and then sends one request, as `ferry::request` does. It is
  /// never sent again.
  template <class T = void, class... Args>
  Future<T> request(Args&&... args) const {
    auto answer =
        detail::ClusterCalls::request(state_, caf::make_message(std::forward<Args>(args)...));
    return detail::answer_as<T>(std::move(answer));
  }

  /// The same, checked at compile time as `ferry::typed_request` is.
  template <class... Args>
  auto typed_request(Args&&... args) const {
    return detail::typed_answer<Handle, Args...>(
        detail::ClusterCalls::request(state_, caf::make_message(std::forward<Args>(args)...)));
  }

 private:
  friend detail::Access;
  explicit NameRef(std::shared_ptr<detail::Follower> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<detail::Follower> state_;
};

/// A context's membership of a cluster. Every call works from any thread. The member leaves when
/// its last handle is dropped or its worker stops, and calls are `closed` from then on.
class Cluster {
 public:
  /// Done when this member is in the directory and knows the others. It is `refused` if a living
  /// member has the name, or if the context is a member already.
  static Future<Cluster> join(const Worker& worker, ClusterOptions options = {});

  Cluster(Cluster&&) noexcept = default;
  Cluster& operator=(Cluster&&) noexcept = default;
  [[nodiscard]] Cluster clone() const;

  [[nodiscard]] MemberInfo self() const;
  /// Ordered by name.
  [[nodiscard]] std::vector<MemberInfo> members() const;
  [[nodiscard]] MemberEvents events() const;
  /// Sends the same events to `observer`, each as a message of one `MemberEvent`, until it exits.
  void send_events(const caf::actor& observer) const;

  /// Gives a name of 1 to 255 bytes to an actor of any member, until the actor exits or this member
  /// goes. It is `refused` if another living actor has the name.
  template <class Handle>
  Future<void> publish(std::string_view name, const Handle& actor) const {
    return Calls::publish(state(), name, caf::actor_cast<caf::strong_actor_ptr>(actor),
                          detail::interface_of<Handle>);
  }

  /// It is `not_found` unless this member has published the name.
  Future<void> unpublish(std::string_view name) const;

  /// The actor that has the name, or `not_found`.
  template <class Handle = caf::actor>
  Future<Handle> lookup(std::string_view name) const {
    return detail::as_handle<Handle>(Calls::lookup(state(), name, detail::interface_of<Handle>));
  }

  /// Waits until an actor other than `known` has the name.
  template <class Handle = caf::actor>
  Future<Handle> watch(std::string_view name, const Handle& known = {},
                       detail::SourceLine line = detail::SourceLine::here()) const {
    return detail::as_handle<Handle>(Calls::watch(state(), name,
                                                  caf::actor_cast<caf::strong_actor_ptr>(known),
                                                  detail::interface_of<Handle>, line));
  }

  template <class Handle = caf::actor>
  [[nodiscard]] NameRef<Handle> follow(std::string_view name) const {
    return detail::Access::make<NameRef<Handle>>(
        Calls::follow(state(), name, detail::interface_of<Handle>));
  }

  /// As `spawn_remote`, on one member that fits, which may be this one. A member that cannot be
  /// reached is skipped. It is `not_found` if none fits.
  template <class Handle = caf::actor, class... Args>
  Future<Handle> spawn(const Placement& where, std::string_view type, Args&&... args) const {
    return detail::as_handle<Handle>(Calls::spawn(state(), where, type,
                                                  caf::make_message(std::forward<Args>(args)...),
                                                  detail::interface_of<Handle>));
  }

  /// One actor on each member that fits, in the order of `members`. If one cannot be spawned, the
  /// others are killed.
  template <class Handle = caf::actor, class... Args>
  Future<std::vector<Handle>> spawn_all(const Placement& where, std::string_view type,
                                        Args&&... args) const {
    auto all =
        Calls::spawn_all(state(), where, type, caf::make_message(std::forward<Args>(args)...),
                         detail::interface_of<Handle>);
    return detail::map_future(std::move(all), [](const std::vector<caf::strong_actor_ptr>& actors) {
      std::vector<Handle> handles;
      handles.reserve(actors.size());
      for (const auto& actor : actors) handles.push_back(caf::actor_cast<Handle>(actor));
      return handles;
    });
  }

  /// Offers this member as a host of the singleton `name`, and is done when the directory has the
  /// offer. Each time that it wins the name, `start(std::uint64_t fencing_number)` makes a local
  /// actor on the worker, and returns it as a `Start` does.
  template <std::invocable<std::uint64_t> F>
  Future<void> singleton(std::string_view name, F start) const {
    auto bind = [shared = std::make_shared<F>(std::move(start))](std::uint64_t fencing_number) {
      return Start([shared, fencing_number] { return (*shared)(std::uint64_t{fencing_number}); });
    };
    return Calls::singleton(state(), name, std::move(bind));
  }

  /// Hands this member's singletons over, and then leaves, for every clone of the handle. If it
  /// fails, the directory could not be told, and the others see the member as lost.
  Future<void> leave() &&;

 private:
  friend detail::Access;
  using Calls = detail::ClusterCalls;

  explicit Cluster(std::shared_ptr<detail::ClusterState> state) noexcept
      : state_(std::move(state)) {}

  [[nodiscard]] detail::ClusterState& state() const noexcept {
    return detail::live(state_, "Cluster");
  }

  std::shared_ptr<detail::ClusterState> state_;
};

template <class Inspector>
auto inspect(Inspector& inspector, MemberInfo& member) {
  return inspect_fields(inspector, member.name, member.labels, member.node);
}

template <class Inspector>
auto inspect(Inspector& inspector, MemberEvent& event) {
  return inspect_fields(inspector, reinterpret_cast<std::uint8_t&>(event.kind), event.member);
}

}  // namespace ferry

// The cluster's type ids are 60192 to 60223. They go on the wire, so new ones are added at the end.
// NOLINTBEGIN(readability-identifier-naming)
CAF_BEGIN_TYPE_ID_BLOCK(ferry_cluster, 60192)
CAF_ADD_TYPE_ID(ferry_cluster, (ferry::MemberEvent))
CAF_ADD_TYPE_ID(ferry_cluster, (ferry::MemberInfo))
CAF_END_TYPE_ID_BLOCK(ferry_cluster)
// NOLINTEND(readability-identifier-naming)
