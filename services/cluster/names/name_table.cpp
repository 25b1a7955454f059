#include "services/cluster/names/name_table.hpp"

#include <algorithm>

#include "actors/caf/actor_names.hpp"
#include "core/diagnostics/text.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {
namespace {

/// How long a lookup waits for the directory when the mirror has an answer too.
constexpr std::chrono::seconds lookup_patience{1};

std::string interface_text(const std::set<std::string>& interface) {
  return interface.empty() ? "untyped"
                           : printable(joined({interface.begin(), interface.end()}, "; "));
}

Error no_such_name(std::string_view name) {
  return make_error(Errc::not_found, "no actor in the cluster is published as {}", in_quotes(name));
}

}  // namespace

Result<void> check_handle_type(std::string_view name, const std::set<std::string>& offered,
                               const std::set<std::string>& wanted) {
  if (wanted.empty() ? offered.empty() : std::ranges::includes(offered, wanted)) return {};
  return make_error(Errc::wrong_type, "{} is {}, and the handle asked for is {}", in_quotes(name),
                    interface_text(offered), interface_text(wanted));
}

Follower::Follower(std::shared_ptr<ClusterState> its_cluster, std::string_view its_name,
                   Interface its_interface)
    : cluster(std::move(its_cluster)), name(its_name), interface(its_interface) {}

Follower::~Follower() { cluster->names().forget(*this); }

class NameTable::Wait final : public Operation<Actor> {
 public:
  Wait(Executor& executor, std::shared_ptr<NameTable> table, std::string_view its_name,
       const Actor& known, Interface its_interface)
      : Operation(executor),
        name(its_name),
        known_node(known ? known->node() : caf::node_id()),
        known_id(known ? known->id() : 0),
        interface(its_interface),
        table_(std::move(table)) {}

  void finish(Result<Actor> outcome) {
    if (place) table_->waits_.erase(*place);
    complete(std::move(outcome));
  }

  const std::string name;
  const caf::node_id known_node;
  const caf::actor_id known_id;
  const Interface interface;
  std::optional<std::multimap<std::string, Wait*>::iterator> place;

 private:
  [[nodiscard]] std::string waits_for() const override {
    return fmt::format("{} actor to be published as {} in the cluster",
                       known_id != 0 ? "another" : "an", in_quotes(name));
  }

  void on_cancel() noexcept override {
    finish(cancel_error(fmt::format("the wait for the name {}", in_quotes(name))));
  }
  void on_abandon() noexcept override { on_cancel(); }

  std::shared_ptr<NameTable> table_;
};

void NameTable::start() {
  node_ = &cluster_.node();
  cluster_.mirror().observe(
      std::string(names_prefix),
      [this](const Record* before, const Record* now) { on_mirrored(before, now); });
}

void NameTable::end() {
  std::vector<Actor> actors;
  {
    const std::lock_guard lock(mutex_);
    node_ = nullptr;
    records_.clear();
    for (Follower* follower : std::exchange(followers_, {}))
      actors.push_back(std::exchange(follower->actor_, nullptr));
  }
  cluster_.worker().drop_later(std::move(actors));
  while (!waits_.empty()) waits_.begin()->second->finish(cluster_.ended_error());
}

void NameTable::on_mirrored(const Record* before, const Record* now) {
  if (before != nullptr && now != nullptr && before->value == now->value) return;
  const std::string name = (now != nullptr ? now : before)->key.substr(names_prefix.size());
  const auto record = now != nullptr ? read_name(now->value) : std::nullopt;
  std::unique_lock lock(mutex_);
  records_.erase(name);
  if (!record) return;
  records_.emplace(name, std::make_shared<NameRecord>(*record));
  lock.unlock();
  for (auto [next, last] = waits_.equal_range(name); next != last;)
    try_finish(*(next++)->second, *record);
}

// The handle is null if the actor was local and has exited.
Result<NameTable::Actor> NameTable::resolve(std::string_view name, const NameRecord& record,
                                            Interface interface) const {
  FERRY_TRY(check_handle_type(name, record.interface, interface(node_->system)));
  Actor actor = node_->actor_at(record.node, record.actor);
  if (actor && record.node == cluster_.self().node && has_exited(actor)) return Actor();
  if (record.node != cluster_.self().node) set_default_name(actor, name);
  return actor;
}

Result<NameTable::Actor> NameTable::resolve_entry(std::string_view name,
                                                  const Directory::Entry& entry,
                                                  Interface interface) const {
  const auto record = read_name(read_record(entry).value_or(Record()).value);
  if (!record) return no_such_name(name);
  FERRY_TRY(Actor actor, resolve(name, *record, interface));
  if (!actor) return no_such_name(name);
  return actor;
}

Task<Result<NameTable::Actor>> NameTable::lookup(std::string name, Interface interface) {
  FERRY_CO_TRY(check_name(name));
  if (cluster_.has_ended()) co_return cluster_.ended_error();
  const std::string key = key_of(names_prefix, name);
  const Record* record = cluster_.mirror().find(key);
  const auto mirrored = record != nullptr ? std::optional(*record) : std::nullopt;
  Result<Directory::Entry> entry = Error(Errc::timed_out, "it is away");
  if (!mirrored || !cluster_.is_directory_away()) {
    auto asking = cluster_.directory()->get(key).timeout(
        mirrored ? lookup_patience : cluster_.options().timeout.get());
    entry = co_await std::move(asking);
  }
  // The answer comes from the mirror if it can, so that a later `watch` never goes back to an older
  // actor.
  if (entry) {
    const auto caught_up =
        co_await cluster_.until_mirrored(entry->created, Clock::now() + lookup_patience);
    if (!caught_up && !cluster_.has_ended()) co_return resolve_entry(name, *entry, interface);
  }
  const bool was_answered = entry || entry.error().code() == Errc::not_found;
  // Either the removal is on its way to the mirror, or the directory has restarted and the name is
  // kept. The mirror will soon tell.
  if (!entry && was_answered && mirrored) {
    const auto has_changed = [&] {
      return !cluster_.mirror().has(*mirrored) || cluster_.mirror().find(key)->kept_until;
    };
    static_cast<void>(co_await cluster_.until(has_changed, Clock::now() + lookup_patience));
  }
  if (cluster_.has_ended()) co_return cluster_.ended_error();
  const auto found = records_.find(name);
  if (found == records_.end()) {
    if (was_answered) co_return no_such_name(name);
    co_return make_error(Errc::not_found, "{}, as far as is known without the directory: {}",
                         no_such_name(name).message(), entry.error().message());
  }
  FERRY_CO_TRY(Actor actor, resolve(name, *found->second, interface));
  if (!actor) co_return no_such_name(name);
  co_return actor;
}

Future<NameTable::Actor> NameTable::watch(std::string_view name, const Actor& known,
                                          Interface interface, const char* who, SourceLine line) {
  if (const auto valid = check_name(name); !valid)
    return ready_future<Actor>(cluster_.loop(), valid.error());
  const auto self = cluster_.share(this);
  const auto begin = [self, who, line](Wait& wait) {
    ListedWait::add(self->cluster_.worker().listed_waits(), wait, who, line);
    self->begin(wait);
  };
  return launch<Wait>(cluster_.loop(), begin, self, name, known, interface);
}

void NameTable::begin(Wait& wait) {
  if (cluster_.has_ended()) return wait.finish(cluster_.ended_error());
  if (waits_.size() == most_waits) {
    return wait.finish(
        make_error(Errc::queue_full, "{} calls are waiting for names already", most_waits));
  }
  wait.place = waits_.emplace(wait.name, &wait);
  if (const auto found = records_.find(wait.name); found != records_.end())
    try_finish(wait, *found->second);
}

void NameTable::try_finish(Wait& wait, const NameRecord& record) {
  if (record.actor == wait.known_id && record.node == wait.known_node) return;
  auto actor = resolve(wait.name, record, wait.interface);
  if (!actor || *actor) wait.finish(std::move(actor));
}

NameTable::Actor NameTable::current(Follower& follower) {
  Actor previous;
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(follower.name);
  const auto record = found != records_.end() ? found->second : nullptr;
  if (std::exchange(follower.record_, record) != record) {
    previous.swap(follower.actor_);
    if (!record) return nullptr;
    followers_.insert(&follower);
    if (auto actor = resolve(follower.name, *record, follower.interface))
      follower.actor_ = std::move(*actor);
  }
  const bool is_local = record && follower.actor_ && record->node == cluster_.self().node;
  return is_local && has_exited(follower.actor_) ? nullptr : follower.actor_;
}

void NameTable::forget(Follower& follower) {
  const std::lock_guard lock(mutex_);
  followers_.erase(&follower);
}

}  // namespace ferry::detail
