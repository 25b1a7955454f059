#include "services/cluster/state.hpp"

#include <algorithm>

#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "core/runtime/waits.hpp"
#include "services/cluster/membership/agent.hpp"
#include "services/cluster/membership/members.hpp"
#include "services/cluster/membership/registration.hpp"
#include "services/cluster/names/name_table.hpp"
#include "services/cluster/names/publications.hpp"
#include "services/cluster/singletons/singletons.hpp"
#include "services/remote/node.hpp"
#include "services/testing/crash.hpp"

namespace ferry::detail {
namespace {

/// How long `leave` waits for other members to run its singletons, and then for the directory.
constexpr std::chrono::seconds leave_step_limit{5};

/// How long a worker that stops waits for the directory.
constexpr std::chrono::seconds shutdown_step_limit{1};

constexpr std::chrono::milliseconds usual_mirror_lag{200};

}  // namespace

ClusterState::ClusterState(std::shared_ptr<WorkerState> worker, std::shared_ptr<Node> node,
                           ClusterOptions options, std::shared_ptr<Directory> directory)
    : worker_(std::move(worker)),
      node_(std::move(node)),
      options_(std::move(options)),
      self_{options_.name, options_.labels, node_->system.node()},
      directory_(std::move(directory)),
      registration_(std::make_unique<Registration>(*this)),
      members_(std::make_unique<Members>(*this)),
      names_(std::make_unique<NameTable>(*this)),
      publications_(std::make_unique<Publications>(*this)),
      singletons_(std::make_unique<Singletons>(*this)) {}

ClusterState::~ClusterState() = default;

Error ClusterState::ended_error() const {
  return make_error(Errc::closed, "the member {} has left the cluster", in_quotes(self_.name));
}

Future<void> ClusterState::hold(std::string key, std::string_view value) {
  auto held = registration_->hold(key, value);
  return map_future(std::move(held),
                    [own = self_.node, key = std::move(key)](const Record& record) -> Result<void> {
                      if (record.owner == own) return {};
                      return make_error(Errc::refused, "another member has {}", in_quotes(key));
                    });
}

Future<void> ClusterState::drop(const std::string& key) { return registration_->drop(key); }

bool ClusterState::is_directory_away() const noexcept {
  return ended_ || directory_->is_disconnected() || registration_->lease().is_failing();
}

void ClusterState::on_end(std::function<void(const Error&)> callback) {
  ended_ ? callback(ended_error()) : on_end_.push_back(std::move(callback));
}

Task<Result<void>> ClusterState::until(std::function<bool()> is_met, TimePoint deadline) {
  while (!ended_ && !is_met()) {
    if (Clock::now() >= deadline)
      co_return Error(Errc::timed_out, "the wait for the cluster's directory timed out");
    static_cast<void>(co_await changed_.wait(loop(), deadline));
  }
  if (ended_) co_return ended_error();
  co_return {};
}

// A snapshot does not show the revision of a key that has come and gone, so a wait for that would
// last until the next change. Catching up makes one.
Task<Result<void>> ClusterState::until_mirrored(Directory::Revision revision, TimePoint deadline) {
  const auto has_come = [this, revision] { return mirror_.revision() >= revision; };
  const TimePoint soon = std::min(deadline, Clock::now() + usual_mirror_lag);
  if (co_await until(has_come, soon)) co_return {};
  co_return co_await catch_up().timeout(deadline - Clock::now());
}

Future<void> ClusterState::catch_up() {
  return spawn(loop(), &ClusterState::wait_for_mark, shared_from_this(), ++last_mark_);
}

Task<Result<void>> ClusterState::wait_for_mark(std::uint64_t mark) {
  const std::string key = key_of(catch_up_prefix, to_string(self_.node));
  registration_->hold(key, pack(last_mark_)).detach();
  auto waiting = until(
      [this, &key, mark] {
        const Record* record = mirror_.find(key);
        std::uint64_t shown = 0;
        return record != nullptr && record->lease == registration_->lease().id() &&
               unpack(record->value, shown) && shown >= mark;
      },
      Clock::now() + options_.timeout.get());
  const auto outcome = co_await std::move(waiting);
  if (!outcome) co_return registration_->explain(outcome.error());
  co_return {};
}

void ClusterState::start_mirroring() {
  const auto changing = [weak = weak_from_this()](auto change) {
    return [weak, change](const auto& argument) {
      const auto self = weak.lock();
      if (!self || self->ended_) return;
      std::invoke(change, *self, argument);
      self->changed_.notify();
    };
  };
  directory_->watch(
      {changing(&ClusterState::on_snapshot),
       changing([](ClusterState& self, const auto& entry) { self.mirror_.on_put(entry); }),
       changing([](ClusterState& self, const auto& key) { self.mirror_.on_remove(key); })});
}

void ClusterState::on_snapshot(const Directory::Snapshot& snapshot) {
  const bool is_first = mirror_.revision() == 0;
  mirror_.on_snapshot(snapshot, [this](const caf::node_id& owner) {
    const auto member = members_->find(owner);
    return member && !member->was_found_dead ? member->record.lease : Nanoseconds();
  });
  singletons_->wake_all();
  if (is_first) return;
  registration_->lease().renew_now();
  if (!std::exchange(expires_kept_keys_, true))
    spawn(loop(), &ClusterState::expire_kept_keys, shared_from_this()).detach();
}

void ClusterState::drop_kept_keys(const caf::node_id& owner) {
  mirror_.drop_kept([&owner](const Record& record) { return record.owner == owner; });
  changed_.notify();
}

Task<void> ClusterState::expire_kept_keys() {
  while (!ended_) {
    std::set<caf::node_id> complete;
    for (const Record* mark : mirror_.under(complete_prefix)) {
      if (!mark->kept_until) complete.insert(mark->owner);
    }
    const TimePoint now = Clock::now();
    const auto next = mirror_.drop_kept([&](const Record& record) {
      return record.kept_until <= now || complete.contains(record.owner);
    });
    changed_.notify();
    if (!next) break;
    static_cast<void>(co_await changed_.wait(loop(), *next));
    // Changes come in bursts while members register again, and each look reads every key.
    const TimePoint again = std::min(*next, Clock::now() + directory_retry_pause);
    if (!co_await sleep_until(loop(), again)) break;
  }
  expires_kept_keys_ = false;
}

Task<Result<void>> ClusterState::enter(WorkerAddress address, TimePoint deadline) {
  alive_ = shared_from_this();
  loop().host_wait(*this);
  worker_->service_state<CrashHandler>().on_crash = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->end();
  };
  FERRY_CO_TRY(agent_, spawn_agent(*this));
  node_->expose(caf::actor_cast<caf::strong_actor_ptr>(agent_));
  members_->start();
  names_->start();
  singletons_->start();
  registration_->start([this](const std::string& key) {
    publications_->on_registration(key);
    singletons_->on_registration(key);
  });
  start_mirroring();
  record_ = {address.text(), own_network(),        options_.labels,
             agent_.id(),    options_.lease.get(), options_.fast_failover,
             false};
  const auto claimed = co_await claim_name(deadline);
  if (!claimed) co_return registration_->explain(claimed.error());
  co_return {};
}

// A member of this name that may be dead gets one of its leases to expire in.
Task<Result<void>> ClusterState::claim_name(TimePoint deadline) {
  const std::string key = key_of(members_prefix, self_.name);
  for (;;) {
    auto holding = registration_->hold(key, encode(record_)).timeout(deadline - Clock::now());
    FERRY_CO_TRY(const Record holder, co_await std::move(holding));
    FERRY_CO_TRY(co_await until_mirrored(holder.created, deadline));
    if (holder.owner == self_.node) co_return {};
    FERRY_CO_TRY(const Liveness liveness, co_await members_->check(holder.owner));
    TimePoint limit = Clock::now();
    if (const auto other = read_member(holder.value); other && liveness != Liveness::alive)
      limit += other->lease + std::chrono::seconds(3);
    auto waiting = until([&] { return !mirror_.has(holder); }, std::min(limit, deadline));
    if (holder.owner && co_await std::move(waiting)) continue;
    if (ended_) co_return ended_error();
    co_return make_error(Errc::refused, "the cluster has a member {} already",
                         in_quotes(self_.name));
  }
}

Future<void> ClusterState::leave(bool hand_over) {
  leaving_ = true;
  const auto begin = [self = shared_from_this(), hand_over](Pending<void>& done) {
    if (self->ended_) return done.finish(self->departure_);
    self->leavers_.push_back(done);
    if (!hand_over) {
      self->hands_over_ = false;
      self->changed_.notify();
    }
    if (!std::exchange(self->departing_, true))
      spawn(self->loop(), &ClusterState::depart, self).detach();
  };
  return launch<Pending<void>>(loop(), begin, "the wait for this member to leave the cluster");
}

Task<void> ClusterState::depart() {
  const std::vector<std::string> hosted = co_await singletons_->withdraw();
  auto handing_over = until(
      [&] { return !hands_over_ || is_directory_away() || singletons_->run_elsewhere(hosted); },
      Clock::now() + leave_step_limit);
  static_cast<void>(co_await std::move(handing_over));
  co_await await_services();
  if (ended_) co_return;
  const auto outcome = co_await sign_off();
  if (ended_) co_return;
  departure_ = outcome ? outcome
                       : registration_->explain(outcome.error())
                             .within("cannot tell the directory that this member leaves");
  end();
}

Task<void> ClusterState::await_services() {
  const std::function<bool()> are_ready = [this] {
    return std::ranges::all_of(before_leave_, [](const auto& is_ready) { return is_ready(); });
  };
  auto waiting =
      until([&] { return !hands_over_ || are_ready(); }, Clock::now() + leave_step_limit);
  if (!co_await std::move(waiting)) co_return;
  auto hurrying = until(are_ready, Clock::now() + shutdown_step_limit);
  static_cast<void>(co_await std::move(hurrying));
}

// The changed record is what tells `left` from `lost`.
Task<Result<void>> ClusterState::sign_off() {
  const auto directory = directory_;
  if (members_->find(self_.node)) {
    record_.has_left = true;
    auto marking = hold(key_of(members_prefix, self_.name), encode(record_));
    FERRY_CO_TRY(co_await await_briefly(std::move(marking)));
  }
  const Directory::LeaseId lease = registration_->stop();
  if (lease == 0 || ended_) co_return {};
  co_return co_await await_briefly(directory->revoke(lease));
}

// A worker that stops makes no new connection, so then it does not wait for one.
Task<Result<void>> ClusterState::await_briefly(Future<void> call) {
  auto noted = std::move(call).then([self = shared_from_this()](Result<void> outcome) {
    self->changed_.notify();
    return outcome;
  });
  const TimePoint began = Clock::now();
  while (!noted.ready() && !ended_) {
    const bool gives_up =
        hands_over_ ? Clock::now() > began + leave_step_limit
                    : Clock::now() > began + shutdown_step_limit || directory_->is_disconnected();
    if (gives_up) break;
    static_cast<void>(co_await changed_.wait(loop(), Clock::now() + std::chrono::milliseconds(10)));
  }
  if (noted.ready()) co_return noted.wait();
  noted.cancel();
  ignore(std::move(noted));
  co_return Error(Errc::timed_out, "it does not answer");
}

void ClusterState::end() {
  if (ended_) return;
  // This goes first, because the context may join again as soon as the membership has ended.
  node_->observe_losses({});
  for (const MemberInfo& member : members_->list()) node_->forget_address(member.node);
  leaving_ = true;
  ended_ = true;
  List<Stoppable>::remove(*this);
  singletons_->end();
  publications_->end();
  names_->end();
  members_->end();
  registration_->stop();
  for (const auto& callback : std::exchange(on_end_, {})) callback(ended_error());
  before_leave_.clear();
  mirror_.clear();
  changed_.notify();
  if (agent_) send_exit(std::exchange(agent_, nullptr), caf::exit_reason::user_shutdown);
  node_.reset();
  finish_all(leavers_, departure_);
  const std::lock_guard lock(service_states_mutex_);
  loop().defer([services = std::exchange(service_states_, {}), directory = std::move(directory_),
                self = std::move(alive_)] {});
}

}  // namespace ferry::detail
