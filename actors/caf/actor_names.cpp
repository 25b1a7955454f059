#include "actors/caf/actor_names.hpp"

#include <fmt/core.h>

#include <map>
#include <thread>

#include "core/diagnostics/source_lines.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/process_wide.hpp"
#include "ferry/actor/system.hpp"

namespace ferry::detail {
namespace {

struct KnownActor {
  std::string name;
  SourceLine spawned_at;
};

/// The local actors that have not exited. The lock also guards the names of proxies.
struct KnownActors {
  using Key = std::pair<const caf::actor_system*, caf::actor_id>;
  std::map<Key, KnownActor> by_key;
};
using AllActors = ProcessWide<KnownActors>;

/// CAF destroys it when its actor exits.
class KnownActorRemover final : public caf::attachable {
 public:
  explicit KnownActorRemover(KnownActors::Key key) noexcept : key_(std::move(key)) {}
  ~KnownActorRemover() override {
    AllActors::with([this](KnownActors& all) { all.by_key.erase(key_); });
  }

 private:
  KnownActors::Key key_;
};

template <class Change>
void change_local_actor(const caf::strong_actor_ptr& actor, Change change) {
  const KnownActors::Key key{actor->home_system, actor->id()};
  const bool is_new = AllActors::with([&](KnownActors& all) {
    const auto [entry, added] = all.by_key.try_emplace(key);
    change(entry->second);
    return added;
  });
  if (is_new) actor->get()->attach(std::make_unique<KnownActorRemover>(key));
}

// A proxy has its name in itself, because anything attached to it would count as a monitor.
void give_name(const caf::strong_actor_ptr& actor, std::string_view name, bool replaces) {
  if (!actor) return;
  const auto give = [&](std::string& its_name) {
    if (replaces || its_name.empty()) its_name = name.substr(0, longest_name);
  };
  if (auto* proxy = dynamic_cast<InlineActor*>(actor->get())) {
    AllActors::with([&](KnownActors& /*all*/) { give(proxy->given_name); });
  } else if (actor->node() == actor->home_system->node()) {
    change_local_actor(actor, [&](KnownActor& known) { give(known.name); });
  }
}

std::string known_actor_text(caf::actor_id id, const KnownActor& known) {
  if (!known.name.empty()) return fmt::format("actor {} {}", id, in_quotes(known.name));
  const std::string line = line_text(known.spawned_at);
  return line.empty() ? fmt::format("actor {}", id)
                      : fmt::format("actor {} (spawned at {})", id, line);
}

}  // namespace

void name_actor(const caf::strong_actor_ptr& actor, std::string_view name) {
  give_name(actor, name, true);
}

void set_default_name(const caf::strong_actor_ptr& actor, std::string_view name) {
  give_name(actor, name, false);
}

void note_spawn(const caf::strong_actor_ptr& actor, SourceLine line) {
  if (actor) change_local_actor(actor, [line](KnownActor& known) { known.spawned_at = line; });
}

std::string actor_text(const caf::actor_control_block& actor) {
  auto& any = *const_cast<caf::actor_control_block&>(actor).get();
  if (const auto* proxy = dynamic_cast<const InlineActor*>(&any)) {
    const auto name_of_proxy = [proxy](KnownActors& /*all*/) { return proxy->given_name; };
    return known_actor_text(actor.id(), {AllActors::with(name_of_proxy), {}});
  }
  return actor.node() == actor.home_system->node() ? actor_text(actor.home_system, actor.id())
                                                   : known_actor_text(actor.id(), {});
}

std::string actor_text(const caf::actor_system* system, caf::actor_id id) {
  return known_actor_text(id, AllActors::with([&](const KnownActors& all) {
                            const auto found = all.by_key.find({system, id});
                            return found != all.by_key.end() ? found->second : KnownActor();
                          }));
}

std::string actor_list(std::vector<std::string> actors) {
  constexpr std::size_t most_named = 20;
  if (const std::size_t count = actors.size(); count > most_named) {
    actors.resize(most_named);
    actors.push_back(fmt::format("and {} more", count - most_named));
  }
  return joined(actors, ", ");
}

void RunningActors::await_all() {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  if (system_->await_actors_before_shutdown()) system_->await_all_actors_done();
  // CAF counts an actor as gone before it has finished using the system, and has no later event.
  // Its own threads are joined. But an actor that has stayed this long usually ends on a thread of
  // the application, which drops its last handle after the shutdown has timed out.
  if (std::chrono::steady_clock::now() - start > 1s) std::this_thread::sleep_for(250ms);
  const std::lock_guard lock(mutex_);
  system_ = nullptr;
}

std::string RunningActors::text() const {
  const std::lock_guard lock(mutex_);
  const std::size_t running = system_ != nullptr ? system_->registry().running() : 0;
  if (running == 0) return {};
  std::vector<std::pair<caf::actor_id, KnownActor>> known;
  AllActors::with([&](const KnownActors& all) {
    for (auto next = all.by_key.lower_bound({system_, 0});
         next != all.by_key.end() && next->first.first == system_; ++next)
      known.emplace_back(next->first.second, next->second);
  });
  std::vector<std::string> actors;
  actors.reserve(known.size());
  for (const auto& [id, actor] : known) actors.push_back(known_actor_text(id, actor));
  std::string listed = actor_list(std::move(actors));
  if (running <= known.size()) return listed;
  return fmt::format("{}{}{} that CAF spawned directly, with no ferry::set_name", listed,
                     listed.empty() ? "" : ", and ", running - known.size());
}

}  // namespace ferry::detail
