#include "services/cluster/singletons/host.hpp"

#include "actors/supervision/supervision.hpp"
#include "actors/worker/message_checks.hpp"
#include "core/diagnostics/text.hpp"
#include "services/cluster/membership/members.hpp"
#include "services/cluster/membership/registration.hpp"
#include "services/cluster/names/publications.hpp"
#include "services/cluster/singletons/singletons.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {
namespace {

/// How long a singleton has from `user_shutdown` until it is killed.
constexpr std::chrono::seconds singleton_stop_deadline{5};

/// What has lasted this long was a success, and the back-off starts again.
constexpr std::chrono::seconds steady_after{10};

constexpr Backoff monitor_backoff{std::chrono::milliseconds(50), std::chrono::seconds(2)};

}  // namespace

SingletonHost::SingletonHost(std::shared_ptr<ClusterState> cluster, std::string name,
                             StartSingleton start)
    : cluster_(std::move(cluster)),
      name_(std::move(name)),
      lock_key_(key_of(locks_prefix, name_)),
      start_(std::move(start)) {}

void SingletonHost::withdraw() {
  withdrawn_ = true;
  if (!term_) cluster_->drop(lock_key_).detach();
  wake_.notify();
}

void SingletonHost::end() {
  withdrawn_ = true;
  holder_exit_.reset();
  if (term_) term_->end();
  wake_.notify();
}

void SingletonHost::on_lock_removed(const Record& lock) {
  if (term_ && lock.created >= fencing_number_) term_->end();
  wake_.notify();
}

void SingletonHost::wake() {
  const Registration& registration = cluster_->registration();
  if (term_ && !registration.holds(lock_key_)) term_->end();
  if (term_) term_->extend(registration.safe_until(lock_key_));
  wake_.notify();
}

Task<void> SingletonHost::wait_until(std::function<bool()> is_met, TimePoint deadline) {
  while (!cluster_->has_ended() && !is_met() && Clock::now() < deadline) {
    // The term may run out with nothing else happening.
    const bool in_term = term_ && !term_->check();
    const TimePoint limit =
        in_term ? Clock::now() + (term_->deadline() - BootClock::now()) : deadline;
    static_cast<void>(co_await wake_.wait(cluster_->loop(), std::min(limit, deadline)));
  }
}

Task<void> SingletonHost::run() {
  std::size_t failures = 0;
  while (co_await stand_by()) {
    const TimePoint began = Clock::now();
    Result<void> outcome;
    if (co_await claim()) {
      outcome = co_await host();
      co_await stop_actor();
    }
    cluster_->drop(lock_key_).detach();
    cluster_->singletons().on_host_stopped();
    if (withdrawn_) break;
    if (Clock::now() - began > steady_after) failures = 0;
    if (!outcome)
      cluster_->loop().log().warn("the singleton {} {}", in_quotes(name_),
                                  outcome.error().message());
    const Nanoseconds pause = pause_after({}, outcome ? 0 : failures++);
    const auto is_withdrawn = [this] { return withdrawn_; };
    co_await wait_until(is_withdrawn, Clock::now() + pause);
  }
}

TimePoint SingletonHost::earliest_claim() const {
  const auto start = cluster_->mirror().directory_start();
  return start ? *start + longest_reliance : TimePoint();
}

// Gives false if it was withdrawn.
Task<bool> SingletonHost::stand_by() {
  while (!withdrawn_) {
    const Record* lock = cluster_->mirror().find(lock_key_);
    TimePoint limit = earliest_claim();
    if (lock == nullptr && Clock::now() >= limit) break;
    if (lock != nullptr) {
      monitor(lock->owner);
      limit = !holder_exit_ && next_monitor_ > Clock::now() ? next_monitor_ : TimePoint::max();
    }
    static_cast<void>(co_await wake_.wait(cluster_->loop(), limit));
  }
  holder_exit_.reset();
  co_return !withdrawn_;
}

// This gives the standby a connection to the holder, whose loss is the first sign of a crash.
void SingletonHost::monitor(const caf::node_id& holder) {
  if (std::exchange(monitored_, holder) != holder) {
    holder_exit_.reset();
    next_monitor_ = {};
    monitors_lost_ = 0;
  }
  const auto member = cluster_->members().find(holder);
  if (holder_exit_ || !member || holder == cluster_->self().node || Clock::now() < next_monitor_)
    return;
  const auto on_lost = [this, holder, since = Clock::now()](const caf::error& /*reason*/) {
    holder_exit_.reset();
    if (Clock::now() - since > steady_after) monitors_lost_ = 0;
    next_monitor_ = Clock::now() + pause_after(monitor_backoff, monitors_lost_++);
    cluster_->members().suspect(holder);
    wake_.notify();
  };
  holder_exit_.emplace(cluster_->loop(), cluster_->node().actor_at(holder, member->record.agent),
                       on_lost);
  cluster_->node().dial(holder);
}

Task<bool> SingletonHost::claim() {
  if (withdrawn_) co_return false;
  auto holding = cluster_->registration().hold(lock_key_, "");
  const auto lock = co_await std::move(holding);
  if (!lock) co_return false;
  const TimePoint deadline = Clock::now() + cluster_->options().timeout.get();
  const auto mirrored = co_await cluster_->until_mirrored(lock->created, deadline);
  // The directory may have restarted since `stand_by`. If so, the mirror knows that by now.
  if (!mirrored || withdrawn_ || lock->owner != cluster_->self().node ||
      !cluster_->mirror().has(*lock) || Clock::now() < earliest_claim())
    co_return false;
  fencing_number_ = lock->created;
  term_ = std::make_shared<Term>(cluster_->registration().safe_until(lock_key_));
  co_return true;
}

bool SingletonHost::must_stop() const { return withdrawn_ || exit_reason_ || term_->check(); }

// The error completes the sentence "the singleton NAME".
Task<Result<void>> SingletonHost::host() {
  auto starting = spawn(cluster_->loop(), &SingletonHost::start_and_publish, shared_from_this())
                      .timeout(cluster_->options().timeout);
  const auto outcome = std::make_shared<std::optional<Result<void>>>();
  auto noting = std::move(starting).then([self = shared_from_this(), outcome](Result<void> result) {
    *outcome = std::move(result);
    self->wake_.notify();
  });
  const auto has_failed = [&] { return *outcome && !**outcome; };
  const auto is_over = [&] {
    return must_stop() || has_failed() || (*outcome && !cluster_->publications().has(name_));
  };
  co_await wait_until(is_over, TimePoint::max());
  const bool failed = has_failed();
  noting.cancel();
  static_cast<void>(co_await noting);
  if (term_->check())
    co_return Error(Errc::timed_out, "was stopped, because its lease may have ended");
  if (exit_reason_) co_return from_caf_error(*exit_reason_).within("has exited");
  if (failed) co_return outcome->value_or(Result<void>()).error().within("could not start");
  co_return Error(Errc::closed, "has lost its name");
}

Task<Result<void>> SingletonHost::start_and_publish() {
  if (must_stop()) co_return Error(Errc::cancelled, "its term is over");
  FERRY_CO_TRY(cluster_->singletons().enforce(term_));
  const Start start = start_(fencing_number_);
  FERRY_CO_TRY(const Started started, co_await Access::state(start)());
  FERRY_CO_TRY(adopt(started));
  co_return co_await cluster_->publications().publish(name_, actor_, started.interface,
                                                      fencing_number_);
}

Result<void> SingletonHost::adopt(const Started& started) {
  if (started.actor.node() != cluster_->self().node) {
    caf::anon_send_exit(started.actor, caf::exit_reason::kill);
    return Error(Errc::invalid_argument, "its start function gave an actor of another node");
  }
  actor_ = caf::actor_cast<caf::strong_actor_ptr>(started.actor);
  term_->set_actor(actor_);
  set_message_check(cluster_->worker(), actor_, [term = term_] { term->check(); });
  actor_exit_.emplace(cluster_->loop(), actor_, [this](const caf::error& reason) {
    exit_reason_ = reason;
    wake_.notify();
  });
  return {};
}

// The name goes first, so that new requests wait for the next incarnation. The lock is kept until
// the actor has exited, unless it is stuck in a handler.
Task<void> SingletonHost::stop_actor() {
  if (actor_) {
    const auto has_stopped = [this] { return exit_reason_.has_value(); };
    auto removal = cluster_->publications().withdraw(name_).timeout(std::chrono::milliseconds(250));
    if (!has_stopped() && !term_->check()) {
      static_cast<void>(co_await removal);
      send_exit(caf::actor_cast<caf::actor>(actor_), caf::exit_reason::user_shutdown);
      const Nanoseconds limit = std::min<Nanoseconds>(
          singleton_stop_deadline, cluster_->worker().context().settings().close_timeout / 2);
      co_await wait_until(has_stopped, Clock::now() + limit);
    }
    term_->end();
    co_await wait_until(has_stopped, Clock::now() + singleton_stop_deadline);
  }
  release_actor();
}

void SingletonHost::release_actor() {
  if (term_) std::exchange(term_, nullptr)->end();
  if (actor_) set_message_check(cluster_->worker(), actor_, {});
  actor_exit_.reset();
  exit_reason_.reset();
  actor_ = nullptr;
}

}  // namespace ferry::detail
