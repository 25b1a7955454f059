// The calls of `Cluster` and `MemberEvents`, which pass to the parts of `ClusterState`.

#include "core/diagnostics/text.hpp"
#include "services/cluster/membership/event_queue.hpp"
#include "services/cluster/membership/members.hpp"
#include "services/cluster/names/name_table.hpp"
#include "services/cluster/names/publications.hpp"
#include "services/cluster/singletons/singletons.hpp"
#include "services/cluster/state.hpp"

namespace ferry {
namespace detail {

Future<void> ClusterCalls::publish(ClusterState& cluster, std::string_view name, Actor actor,
                                   Interface interface) {
  return detail::spawn(cluster.loop(), &Publications::publish,
                       cluster.share(&cluster.publications()), std::string(name), std::move(actor),
                       interface, std::uint64_t{0})
      .named("the cluster to publish " + in_quotes(name));
}

Future<ClusterCalls::Actor> ClusterCalls::lookup(ClusterState& cluster, std::string_view name,
                                                 Interface interface) {
  return detail::spawn(cluster.loop(), &NameTable::lookup, cluster.share(&cluster.names()),
                       std::string(name), interface)
      .named("the cluster to look up " + in_quotes(name));
}

Future<ClusterCalls::Actor> ClusterCalls::watch(ClusterState& cluster, std::string_view name,
                                                const Actor& known, Interface interface,
                                                SourceLine line) {
  return cluster.names().watch(name, known, interface, "watch", line);
}

std::shared_ptr<Follower> ClusterCalls::follow(ClusterState& cluster, std::string_view name,
                                               Interface interface) {
  return std::make_shared<Follower>(cluster.shared_from_this(), name, interface);
}

ClusterCalls::Actor ClusterCalls::current(Follower& follower) {
  return follower.cluster->names().current(follower);
}

Future<void> ClusterCalls::singleton(ClusterState& cluster, std::string_view name,
                                     StartSingleton start) {
  return detail::spawn(cluster.loop(), &Singletons::offer, cluster.share(&cluster.singletons()),
                       std::string(name), std::move(start));
}

}  // namespace detail

std::string_view to_string(MemberEvent::Kind kind) noexcept {
  switch (kind) {
    case MemberEvent::Kind::joined: return "joined";
    case MemberEvent::Kind::left: return "left";
    case MemberEvent::Kind::lost: return "lost";
    case MemberEvent::Kind::overflow: return "overflow";
  }
  return "unknown";
}

Future<MemberEvent> MemberEvents::next() const {
  return detail::live(state_, "MemberEvents").next();
}

Cluster Cluster::clone() const {
  detail::live(state_, "Cluster");
  return Cluster(state_);
}

MemberInfo Cluster::self() const { return state().self(); }

std::vector<MemberInfo> Cluster::members() const { return state().members().list(); }

MemberEvents Cluster::events() const {
  return detail::Access::make<MemberEvents>(state().members().subscribe());
}

void Cluster::send_events(const caf::actor& observer) const {
  if (!observer) return;
  state().loop().submit(
      [queue = state().members().subscribe(), observer] { queue->send_to(observer); });
}

Future<void> Cluster::unpublish(std::string_view name) const {
  return detail::spawn(state().loop(), &detail::Publications::unpublish,
                       state().share(&state().publications()), std::string(name));
}

Future<void> Cluster::leave() && {
  auto leaving = state().leave(true);
  state_.reset();
  return leaving;
}

}  // namespace ferry
