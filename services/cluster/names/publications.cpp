#include "services/cluster/names/publications.hpp"

#include "actors/caf/actor_names.hpp"
#include "core/diagnostics/text.hpp"
#include "services/cluster/membership/members.hpp"
#include "services/cluster/membership/registration.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {
namespace {

/// An actor's monitors may hear of its exit before its name has gone. So a name of another member
/// gets this long to go, before a `publish` is refused.
constexpr std::chrono::milliseconds name_removal_time{250};

Error name_is_taken(std::string_view name) {
  return make_error(Errc::refused, "another actor in the cluster is published as {}",
                    in_quotes(name));
}

}  // namespace

/// Withdraws a name whose `publish` has failed or was cancelled.
class Publications::Attempt : Immovable {
 public:
  Attempt(Publications& all, const std::string& name, const Publication& publication)
      : all_(all), name_(name), publication_(publication) {}
  ~Attempt() {
    if (!publication_.is_done && all_.is_current(name_, publication_))
      all_.withdraw(name_).detach();
  }

 private:
  Publications& all_;
  const std::string& name_;
  const Publication& publication_;
};

bool Publications::is_current(const std::string& name, const Publication& publication) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() && found->second.get() == &publication;
}

Task<Result<void>> Publications::check(const std::string& name, const caf::strong_actor_ptr& actor,
                                       bool is_singleton) {
  FERRY_CO_TRY(check_name(name));
  if (!actor)
    co_return make_error(Errc::invalid_argument, "cannot publish a null handle as {}",
                         in_quotes(name));
  const auto is_of_member = [&] {
    return actor->node() == cluster_.self().node || cluster_.members().find(actor->node());
  };
  if (!is_of_member()) FERRY_CO_TRY(co_await cluster_.catch_up());
  if (cluster_.has_ended()) co_return cluster_.ended_error();
  if (!is_of_member()) {
    co_return make_error(Errc::invalid_argument,
                         "cannot publish {}: the actor's node is no member of the cluster",
                         in_quotes(name));
  }
  if (!is_singleton && !cluster_.mirror().under(offers_of(name)).empty())
    co_return make_error(Errc::refused, "{} is the name of a singleton", in_quotes(name));
  co_return {};
}

Task<Result<void>> Publications::publish(std::string name, caf::strong_actor_ptr actor,
                                         Interface interface, std::uint64_t fencing_number) {
  FERRY_CO_TRY(co_await check(name, actor, fencing_number != 0));
  if (cluster_.has_ended()) co_return cluster_.ended_error();
  if (const auto found = by_name_.find(name); found != by_name_.end()) {
    const auto earlier = found->second;
    if (earlier->actor == actor) co_return co_await enter(name, earlier);
    const bool is_local = earlier->record.node == cluster_.self().node;
    if (!is_local || !has_exited(earlier->actor)) {
      const auto has_gone = [&] { return !is_current(name, *earlier); };
      const Nanoseconds wait = is_local ? Nanoseconds() : name_removal_time;
      static_cast<void>(co_await cluster_.until(has_gone, Clock::now() + wait));
      if (cluster_.has_ended()) co_return cluster_.ended_error();
      if (has(name)) co_return name_is_taken(name);
    }
    withdraw(name).detach();
  }
  const auto own = by_name_[name] = std::make_shared<Publication>();
  const Attempt attempt(*this, name, *own);
  own->actor = actor;
  own->record = {actor->node(), actor->id(), fencing_number, interface(cluster_.node().system)};
  if (actor->node() == cluster_.self().node) cluster_.node().expose(actor);
  own->exit.emplace(cluster_.loop(), actor,
                    [this, name](const caf::error&) { withdraw(name).detach(); });
  co_return co_await enter(name, own);
}

Task<Result<void>> Publications::enter(const std::string& name,
                                       const std::shared_ptr<Publication>& own) {
  const std::string key = key_of(names_prefix, name);
  const TimePoint deadline = Clock::now() + cluster_.options().timeout.get();
  while (is_current(name, *own)) {
    // The directory does not know of a name that is kept after its restart.
    const Record* mirrored = cluster_.mirror().find(key);
    Result<Record> holder = mirrored != nullptr ? *mirrored : Record();
    if (!holder->kept_until || holder->owner == cluster_.self().node) {
      auto holding = cluster_.registration().hold(key, encode(own->record));
      holder = co_await std::move(holding);
    }
    if (!is_current(name, *own)) break;
    if (!holder) co_return cluster_.registration().explain(holder.error());
    FERRY_CO_TRY(co_await cluster_.until_mirrored(holder->created, deadline));
    if (holder->owner == cluster_.self().node) {
      own->is_done = true;
      set_default_name(own->actor, name);
      co_return {};
    }
    FERRY_CO_TRY(const Liveness liveness, co_await cluster_.members().check(holder->owner));
    const TimePoint limit =
        liveness == Liveness::dead ? deadline : Clock::now() + name_removal_time;
    const auto has_gone = [&] { return !cluster_.mirror().has(*holder); };
    if (!holder->owner || !co_await cluster_.until(has_gone, limit) || Clock::now() > deadline)
      co_return cluster_.has_ended() ? cluster_.ended_error() : name_is_taken(name);
  }
  if (cluster_.has_ended()) co_return cluster_.ended_error();
  co_return make_error(Errc::closed, "cannot publish {}: the actor has exited, or was unpublished",
                       in_quotes(name));
}

Task<Result<void>> Publications::unpublish(std::string name) {
  if (cluster_.has_ended()) co_return cluster_.ended_error();
  const auto found = by_name_.find(name);
  if (found == by_name_.end())
    co_return make_error(Errc::not_found, "this member has not published {}", in_quotes(name));
  if (found->second->record.fencing_number != 0)
    co_return make_error(Errc::refused, "{} is the name of a singleton", in_quotes(name));
  const Record* mirrored = cluster_.mirror().find(key_of(names_prefix, name));
  const bool is_own = mirrored != nullptr && mirrored->owner == cluster_.self().node;
  const Record record = is_own ? *mirrored : Record();
  const TimePoint deadline = Clock::now() + cluster_.options().timeout.get();
  if (const auto removed = co_await withdraw(name); !removed)
    co_return cluster_.registration().explain(removed.error());
  const auto has_gone = [&] { return !cluster_.mirror().has(record); };
  co_return co_await cluster_.until(has_gone, deadline);
}

Future<void> Publications::withdraw(const std::string& name) {
  auto removal = cluster_.drop(key_of(names_prefix, name));
  if (auto entry = by_name_.extract(name)) {
    cluster_.worker().drop_later(entry.mapped());
    entry.mapped()->exit.reset();
  }
  return removal;
}

void Publications::note_placed(const std::string& name) {
  if (const auto found = by_name_.find(name); found != by_name_.end())
    found->second->is_placed = true;
}

void Publications::on_member_left(const MemberInfo& member) {
  const Error reason =
      make_error(Errc::peer_closed, "the member {} has left", in_quotes(member.name));
  for (const auto& [name, publication] : std::map(by_name_)) {
    if (publication->record.node != member.node) continue;
    if (publication->is_placed)
      send_exit(caf::actor_cast<caf::actor>(publication->actor), to_caf_error(reason));
    withdraw(name).detach();
  }
}

void Publications::on_registration(const std::string& key) {
  if (!key.starts_with(names_prefix) || cluster_.registration().holds(key)) return;
  const std::string name = key.substr(names_prefix.size());
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || !found->second->is_done) return;
  cluster_.loop().log().warn("another member took the name {} while this one had no lease",
                             in_quotes(name));
  withdraw(name).detach();
}

void Publications::end() {
  for (const auto& [name, publication] : by_name_) publication->exit.reset();
  cluster_.worker().drop_later(std::exchange(by_name_, {}));
}

}  // namespace ferry::detail
