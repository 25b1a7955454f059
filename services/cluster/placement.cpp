// Spawning by placement.

#include <algorithm>
#include <random>

#include "actors/caf/actor_types.hpp"
#include "core/diagnostics/text.hpp"
#include "services/cluster/membership/agent.hpp"
#include "services/cluster/membership/members.hpp"
#include "services/cluster/names/name_table.hpp"
#include "services/cluster/names/publications.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {
namespace {

using Candidates = std::vector<std::shared_ptr<KnownMember>>;
using SharedCluster = std::shared_ptr<ClusterState>;

/// A spawn on the least loaded member asks at most this many, so that it dials no more.
constexpr std::size_t most_loads_asked = 16;

/// How long a spawn waits for a member's load, or for the latest list of members.
constexpr std::chrono::seconds placement_patience{1};

/// Kills the actors that were spawned for a call, unless the call hands them out.
struct UndeliveredActors : Immovable {
  ~UndeliveredActors() {
    for (const auto& actor : actors) {
      if (actor) caf::anon_send_exit(caf::actor_cast<caf::actor>(actor), caf::exit_reason::kill);
    }
  }

  std::vector<caf::strong_actor_ptr> actors;
};

Candidates members_that_fit(const ClusterState& cluster, const Placement& where) {
  Candidates fitting;
  for (const auto& [name, member] : cluster.members().by_name()) {
    if ((where.member.empty() || where.member == name) &&
        std::ranges::includes(member->info.labels, where.labels))
      fitting.push_back(member);
  }
  return fitting;
}

/// With `is_complete`, or if none fits, it first looks for members that have only just joined.
Task<Result<Candidates>> find_candidates(ClusterState& cluster, const Placement& where,
                                         bool is_complete) {
  if ((is_complete || members_that_fit(cluster, where).empty()) && !cluster.is_directory_away())
    static_cast<void>(co_await cluster.catch_up().timeout(placement_patience));
  if (cluster.has_ended()) co_return cluster.ended_error();
  Candidates fitting = members_that_fit(cluster, where);
  if (!fitting.empty()) co_return fitting;
  std::vector<std::string> wishes;
  if (!where.member.empty()) wishes.push_back("the name " + in_quotes(where.member));
  for (const auto& [key, value] : where.labels)
    wishes.push_back("the label " + in_quotes(fmt::format("{}={}", key, value)));
  if (wishes.empty()) wishes.emplace_back("a lease");
  co_return make_error(Errc::not_found, "no member of the cluster has {}", joined(wishes, " and "));
}

Future<std::uint64_t> ask_load(ClusterState& cluster, const KnownMember& member) {
  if (member.info.node == cluster.self().node)
    return ready_future<std::uint64_t>(cluster.loop(), load_of(cluster.node().system));
  const auto agent = cluster.node().actor_at(member.info.node, member.record.agent);
  return ferry::request<std::uint64_t>(cluster.worker_handle(), agent, caf::get_atom_v)
      .timeout(placement_patience);
}

// An answer may not count this member's spawns that were under way, so those are added. Otherwise
// spawns that are made together would all pick the same member.
Task<void> sort_by_load(ClusterState& cluster, Candidates& candidates) {
  std::vector<Future<std::uint64_t>> answers;
  std::vector<std::uint64_t> ended_before;
  const std::size_t count = std::min(candidates.size(), most_loads_asked);
  for (std::size_t index = 0; index < count; ++index) {
    answers.push_back(ask_load(cluster, *candidates[index]));
    ended_before.push_back(candidates[index]->spawns_ended);
  }
  auto answered = co_await when_all(std::move(answers));
  if (!answered) co_return;
  std::map<const KnownMember*, std::uint64_t> loads;
  for (std::size_t index = 0; index < count; ++index) {
    if (const auto load = (*answered)[index].wait())
      loads[candidates[index].get()] =
          *load + candidates[index]->spawns_begun - ended_before[index];
  }
  std::ranges::sort(std::span(candidates).first(count), {}, [&loads](const auto& member) {
    const auto found = loads.find(member.get());
    return found != loads.end() ? found->second : std::numeric_limits<std::uint64_t>::max();
  });
}

Result<caf::strong_actor_ptr> spawn_on_own_node(caf::actor_system& system,
                                                const ActorQuery& query) {
  FERRY_TRY(auto actor, spawn_by_type(system, query.name, query.arguments));
  const auto fits =
      check_handle_type(query.name, actor->get()->message_types(), query.interface(system));
  if (fits) return actor;
  caf::anon_send_exit(caf::actor_cast<caf::actor>(actor), caf::exit_reason::kill);
  return fits.error();
}

template <class T>
Task<Result<T>> unless_member_goes(Loop& loop, KnownMember& member, Future<T> future) {
  if (!member.has_gone) {
    auto gone = member.gone.wait(loop);
    FERRY_CO_TRY(auto raced, co_await when_any(std::move(future), std::move(gone)));
    future = std::move(std::get<0>(raced.futures));
  }
  future.cancel();
  auto outcome = co_await future;
  if (outcome == Errc::cancelled) co_return Error(Errc::peer_lost, "it has gone");
  co_return outcome;
}

/// It is `peer_lost` if the member cannot be reached, whatever the cause.
Task<Result<caf::strong_actor_ptr>> spawn_on_other_node(ClusterState& cluster, KnownMember& member,
                                                        const ActorQuery& query) {
  auto dialling = cluster.node().connect(member.info.node, cluster.worker());
  const auto peer = co_await unless_member_goes(cluster.loop(), member, std::move(dialling));
  if (!peer) co_return Error(Errc::peer_lost, peer.error().message());
  auto asking = query_actor(*peer, query);
  auto actor = co_await unless_member_goes(cluster.loop(), member, std::move(asking));
  if (!actor && (actor.error().code() == Errc::peer_closed || actor.error().code() == Errc::closed))
    co_return Error(Errc::peer_lost, actor.error().message());
  co_return actor;
}

/// Counts a spawn for as long as it is under way.
struct SpawnUnderWay : Immovable {
  explicit SpawnUnderWay(KnownMember& its_member) : member(its_member) { ++member.spawns_begun; }
  ~SpawnUnderWay() { ++member.spawns_ended; }

  KnownMember& member;
};

Task<Result<caf::strong_actor_ptr>> spawn_on_member(ClusterState& cluster, KnownMember& member,
                                                    const ActorQuery& query) {
  if (cluster.has_ended()) co_return cluster.ended_error();
  const SpawnUnderWay counted(member);
  Result<caf::strong_actor_ptr> actor = caf::strong_actor_ptr();
  if (member.info.node == cluster.self().node) {
    actor = spawn_on_own_node(cluster.node().system, query);
  } else {
    actor = co_await spawn_on_other_node(cluster, member, query);
  }
  if (actor) co_return actor;
  if (cluster.has_ended()) co_return cluster.ended_error();
  if (actor.error().code() == Errc::peer_lost) cluster.members().suspect(member.info.node);
  co_return actor.error().within("cannot spawn on the member " + in_quotes(member.info.name));
}

Task<Result<caf::strong_actor_ptr>> spawn_on_one(const SharedCluster& cluster,
                                                 const Placement& where, const ActorQuery& query) {
  FERRY_CO_TRY(check_name(query.name));
  if (!where.publish_as.empty()) FERRY_CO_TRY(check_name(where.publish_as));
  FERRY_CO_TRY(Candidates candidates, co_await find_candidates(*cluster, where, false));
  if (cluster->has_ended()) co_return cluster->ended_error();
  thread_local std::minstd_rand random(std::random_device{}());
  std::ranges::shuffle(candidates, random);
  std::ranges::partition(candidates, [now = Clock::now()](const auto& member) {
    return member->suspected_until <= now;
  });
  if (where.pick == Placement::Pick::least_loaded && candidates.size() > 1)
    co_await sort_by_load(*cluster, candidates);
  Result<caf::strong_actor_ptr> actor = caf::strong_actor_ptr();
  for (const auto& member : candidates) {
    actor = co_await spawn_on_member(*cluster, *member, query);
    if (actor || actor.error().code() != Errc::peer_lost) break;
  }
  if (!actor || where.publish_as.empty()) co_return actor;
  UndeliveredActors undelivered;
  undelivered.actors.push_back(*actor);
  auto publishing = cluster->publications().publish(where.publish_as, *actor, query.interface, 0);
  FERRY_CO_TRY(co_await std::move(publishing));
  cluster->publications().note_placed(where.publish_as);
  undelivered.actors.clear();
  co_return actor;
}

Task<Result<void>> spawn_into(const SharedCluster& cluster,
                              const std::shared_ptr<KnownMember>& member, const ActorQuery& query,
                              const std::shared_ptr<UndeliveredActors>& all, std::size_t index) {
  FERRY_CO_TRY(all->actors[index], co_await spawn_on_member(*cluster, *member, query));
  co_return {};
}

Task<Result<std::vector<caf::strong_actor_ptr>>> spawn_on_each(const SharedCluster& cluster,
                                                               const Placement& where,
                                                               const ActorQuery& query) {
  FERRY_CO_TRY(check_name(query.name));
  if (!where.publish_as.empty())
    co_return Error(Errc::invalid_argument, "spawn_all cannot publish its actors under one name");
  FERRY_CO_TRY(const Candidates candidates, co_await find_candidates(*cluster, where, true));
  const auto all = std::make_shared<UndeliveredActors>();
  all->actors.resize(candidates.size());
  std::vector<Future<void>> spawns;
  spawns.reserve(candidates.size());
  for (std::size_t index = 0; index < candidates.size(); ++index)
    spawns.push_back(
        spawn(cluster->loop(), spawn_into, cluster, candidates[index], query, all, index));
  FERRY_CO_TRY(auto finished, co_await when_all(std::move(spawns)));
  Result<void> outcome;
  for (Future<void>& each : finished) {
    if (auto spawned = each.wait(); outcome) outcome = std::move(spawned);
  }
  FERRY_CO_TRY(outcome);
  co_return std::exchange(all->actors, {});
}

ActorQuery spawn_query(const Placement& where, std::string_view type, caf::message arguments,
                       Interface interface) {
  ActorQuery query(ActorQuery::Kind::spawn, type, std::move(arguments));
  query.interface = interface;
  query.linked = where.linked;
  return query;
}

}  // namespace

Future<ClusterCalls::Actor> ClusterCalls::spawn(ClusterState& cluster, const Placement& where,
                                                std::string_view type, caf::message arguments,
                                                Interface interface) {
  return detail::spawn(cluster.loop(), spawn_on_one, cluster.shared_from_this(), where,
                       spawn_query(where, type, std::move(arguments), interface));
}

Future<std::vector<ClusterCalls::Actor>> ClusterCalls::spawn_all(ClusterState& cluster,
                                                                 const Placement& where,
                                                                 std::string_view type,
                                                                 caf::message arguments,
                                                                 Interface interface) {
  return detail::spawn(cluster.loop(), spawn_on_each, cluster.shared_from_this(), where,
                       spawn_query(where, type, std::move(arguments), interface));
}

}  // namespace ferry::detail
