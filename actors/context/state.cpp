#include "actors/context/state.hpp"

#include <algorithm>

#include "actors/context/actor.hpp"
#include "actors/context/runtime.hpp"
#include "actors/worker/state.hpp"
#include "core/config/secret.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/text.hpp"
#include "core/gpu/reclaimer.hpp"
#include "core/memory/large_blocks.hpp"
#include "core/os/thread.hpp"
#include "core/runtime/inbox.hpp"
#include "core/runtime/local_loops.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"
#include "ferry/version.hpp"

namespace ferry::detail {

using namespace std::chrono_literals;

namespace {

/// A shutdown that has waited this long for actors says so in the log.
constexpr std::chrono::seconds quiet_shutdown{1};

Result<std::vector<std::string>> probe(const Backend& backend, const Settings& settings) {
  if (!settings.encrypt || !backend.bypasses_tls) return backend.probe();
  return Error(Errc::unsupported, "encrypt is on, and it would bypass TLS");
}

}  // namespace

Result<std::shared_ptr<ContextState>> ContextState::create(const Config& config,
                                                           const RuntimeMaker& make_runtime) {
  FERRY_TRY(Settings settings, Settings::from(config));
  auto context = std::make_shared<ContextState>(std::move(settings));
  FERRY_TRY(context->select_transports());
  FERRY_TRY(context->start(make_runtime));
  return context;
}

Result<void> ContextState::select_transports() {
  std::vector<std::string> known;
  std::vector<std::string> reasons;
  for (const Backend& backend : backends()) {
    TransportInfo& info = transports_.emplace_back();
    info.name = known.emplace_back(backend.name);
    if (!settings_.transports.empty() && std::ranges::count(settings_.transports, info.name) == 0) {
      info.unusable = "the transports option leaves it out";
    } else if (auto devices = probe(backend, settings_)) {
      info.devices = std::move(*devices);
      usable_backends_.push_back(backend);
    } else {
      info.unusable = devices.error().message();
      reasons.push_back(fmt::format("{}: {}", info.name, devices.error().message()));
    }
  }
  for (const std::string& name : settings_.transports) {
    if (std::ranges::count(known, name) > 0) continue;
    return make_error(
        Errc::invalid_argument,
        "option \"transports\": {} is no transport of this build; use auto, or a list of {}",
        in_quotes(name), joined(known, ", "));
  }
  if (!usable_backends_.empty()) return {};
  return make_error(Errc::unsupported, "no transport is usable ({})", joined(reasons, "; "));
}

Result<void> ContextState::start(const RuntimeMaker& make_runtime) {
  FERRY_TRY(id_, make_nonce());
  if (!settings_.secret.empty()) {
    warn_about_secret(settings_.secret, log_);
    FERRY_TRY(credentials_, Credentials::from(settings_.secret));
  }
  FERRY_TRY(runtime_, make_runtime());
  runtime_if_any_ = runtime_;
  running_actors_ = runtime_->running_actors();
  FERRY_TRY(loop_, Loop::create(log_, IdleMode::blocking, 0s));
  heartbeats_ = std::make_shared<Heartbeats>(*loop_, settings_);
  const auto sweeper = std::make_shared<LargeBlockSweeper>(*loop_);
  auto thread = start_thread("ferry-context", [self = shared_from_this(), sweeper] {
    Inbox::never_hold_back_this_thread();
    self->loop_->run();
    self->runtime_.reset();
    self->thread_done_.set_value();
  });
  if (!thread) {
    loop_->discard();
    return thread.error();
  }
  thread_ = std::move(*thread);
  actor_.reset(runtime_->spawn<ContextActor>(shared_from_this()));
  std::vector<std::string> names;
  names.reserve(usable_backends_.size());
  for (const Backend& backend : usable_backends_) names.emplace_back(backend.name);
  log_.info("Ferry {} started with transports {}", version(), joined(names, ", "));
  return {};
}

Result<Worker> ContextState::add_worker(bool local) {
  if (loop_->inherited()) return inherited_error();
  if (stopping_) return Error(Errc::closed, "the context has stopped");
  if (local && Executor::inside_any()) {
    return Error(Errc::unsupported, "code that a worker is running cannot create a local worker");
  }
  FERRY_TRY(const Nonce worker_id, make_nonce());
  FERRY_TRY(Ref<Loop> its_loop, Loop::create(log_, settings_.progress, settings_.spin_time));
  Result<std::thread> thread = std::thread();
  if (!local) its_loop->allow_loans();
  if (!local) thread = start_thread("ferry-worker", [its_loop] { its_loop->run(); });
  if (!thread) {
    its_loop->discard();
    return thread.error();
  }
  auto worker = WorkerState::create(shared_from_this(), its_loop, local, worker_id[0]);
  {
    const std::lock_guard lock(worker_threads_mutex_);
    worker_threads_.emplace(worker.get(), std::move(*thread));
  }
  if (local) add_local_loop(its_loop, [worker] { worker->actor().stop(); });
  worker->start();
  loop_->post([self = shared_from_this(), child = worker->actor().get()] {
    caf::actor_cast<ContextActor*>(self->actor_.get())
        ->supervise_worker(child, self->settings_.close_timeout);
  });
  return Access::make<Worker>(std::move(worker));
}

Result<Worker> ContextState::add_hidden_worker() {
  FERRY_TRY(Worker worker, add_worker(false));
  const std::lock_guard lock(worker_threads_mutex_);
  hidden_worker_ = Access::state(worker).get();
  return worker;
}

ContextInfo ContextState::describe() {
  ContextInfo info{transports_, settings_.listing, {}};
  for (const auto& worker : workers()) info.workers.push_back(worker->id());
  return info;
}

std::vector<std::shared_ptr<WorkerState>> ContextState::workers() {
  std::vector<std::shared_ptr<WorkerState>> running;
  const std::lock_guard lock(worker_threads_mutex_);
  for (const auto& [worker, thread] : worker_threads_) {
    if (worker != hidden_worker_ && !worker->has_finished())
      running.push_back(worker->shared_from_this());
  }
  return running;
}

Result<void> ContextState::check_all_closed() {
  constexpr std::size_t most_named = 20;
  std::vector<std::string> names;
  const std::lock_guard lock(worker_threads_mutex_);
  for (const auto& [worker, thread] : worker_threads_) {
    if (worker != hidden_worker_) std::ranges::move(worker->held_open(), std::back_inserter(names));
  }
  if (names.empty()) return {};
  if (const std::size_t count = names.size(); count > most_named) {
    names.resize(most_named);
    names.push_back(fmt::format("and {} more", count - most_named));
  }
  return make_error(Errc::refused, "cannot shut down while these are open: {}",
                    joined(names, ", "));
}

void ContextState::on_worker_loop_closed(WorkerState& worker, const Result<void>& outcome) {
  loop_->post([self = shared_from_this(), worker = worker.shared_from_this(), outcome] {
    std::unique_lock lock(self->worker_threads_mutex_);
    auto entry = self->worker_threads_.extract(worker.get());
    lock.unlock();
    if (entry.mapped().joinable()) entry.mapped().join();
    if (self->shutdown_requested_ && self->outcome_) self->outcome_ = outcome;
    self->stop_if_done();
  });
}

void ContextState::on_actor_exit() {
  stopping_ = true;
  actor_exited_ = true;
  stop_if_done();
}

void ContextState::stop_if_done() {
  const std::lock_guard lock(worker_threads_mutex_);
  if (!shutdown_requested_ || !actor_exited_ || !worker_threads_.empty()) return;
  heartbeats_->stop();
  loop_->stop();
  finish_all(shutdowns_, outcome_);
}

Result<void> ContextState::shutdown() {
  // After a fork the context belongs to the parent process, so the child must not close anything.
  // The copied state stays alive, because the parent's thread held a reference to it.
  if (loop_->inherited()) return {};
  stopping_ = true;
  const Nanoseconds limit = settings_.close_timeout + 2s;
  const TimePoint deadline = Clock::now() + limit;
  const auto request = [self = shared_from_this()](Pending<void>& done) {
    self->shutdown_requested_ = true;
    self->shutdowns_.push_back(done);
    self->actor_.stop();
    self->log_if_pinned_actors_stay();
    self->stop_if_done();
  };
  auto stopped = launch<Pending<void>>(*loop_, request, "the shutdown").timeout(limit);
  if (Executor::inside_any()) {
    thread_.detach();
    return {};
  }
  auto outcome = stopped.wait();
  release_runtime_on_this_thread();
  const auto thread_done = thread_done_.get_future();
  if (const TimePoint soon = Clock::now() + quiet_shutdown;
      soon < deadline && thread_done.wait_until(soon) != std::future_status::ready) {
    if (const std::string actors = scheduled_actors(); !actors.empty())
      log_.warn("the shutdown waits for these actors to exit: {}", actors);
  }
  if (thread_done.wait_until(deadline) == std::future_status::ready) {
    thread_.join();
    gpu::await_reclaimer(std::min<Nanoseconds>(deadline - Clock::now(), 2s));
    return outcome;
  }
  thread_.detach();
  return make_error(Errc::timed_out, "the context did not stop within {}: {}",
                    format_duration(limit), why_not_stopped());
}

void ContextState::log_if_pinned_actors_stay() {
  const auto check = [self = shared_from_this()](const Result<void>& slept) {
    if (const std::string actors = slept ? self->pinned_actors() : ""; !actors.empty())
      self->log_.warn("the shutdown waits for these pinned actors to exit: {}", actors);
  };
  sleep_until(*loop_, Clock::now() + quiet_shutdown).then(check).detach();
}

std::string ContextState::pinned_actors() {
  std::vector<std::string> names;
  for (const auto& worker : workers())
    std::ranges::move(worker->children().pinned_names(), std::back_inserter(names));
  return actor_list(std::move(names));
}

std::string ContextState::scheduled_actors() const {
  return running_actors_ ? running_actors_->text() : "";
}

std::string ContextState::why_not_stopped() {
  std::unique_lock lock(worker_threads_mutex_);
  const bool has_workers = !worker_threads_.empty();
  lock.unlock();
  if (has_workers) {
    const std::string pinned = pinned_actors();
    return "a worker is held by user code, or is local to a thread that does not drive it" +
           (pinned.empty() ? "" : ", and has these pinned actors: " + pinned);
  }
  const std::string actors = scheduled_actors();
  return actors.empty() ? "a thread that has spawned an actor still holds the actor system"
                        : "actors of the application are still running: " + actors;
}

}  // namespace ferry::detail
