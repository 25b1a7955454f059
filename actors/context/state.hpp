#pragma once

#include <future>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "actors/context/heartbeats.hpp"
#include "actors/supervision/actor_ref.hpp"
#include "core/config/settings.hpp"
#include "core/os/tls.hpp"
#include "core/runtime/pending.hpp"
#include "ferry/context.hpp"
#include "transports/transport.hpp"

namespace ferry::detail {

class ActorRuntime;
class RunningActors;
class WorkerState;

/// The state of the context actor: the settings, the CAF system, the workers' threads, and a loop
/// that runs the actor and the heartbeats. The public calls work from any thread.
///
/// The loop's thread outlives the workers, and destroys the CAF system as its last step. So a
/// shutdown that gives up on a stuck worker leaves everything that the worker uses in place.
class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  using RuntimeMaker = std::function<Result<std::shared_ptr<ActorRuntime>>()>;

  static Result<std::shared_ptr<ContextState>> create(const Config& config,
                                                      const RuntimeMaker& make_runtime);
  explicit ContextState(Settings settings)
      : settings_(std::move(settings)), log_(settings_.log_level, settings_.log_sink) {}

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] const Log& log() const noexcept { return log_; }
  [[nodiscard]] const ContextId& id() const noexcept { return id_; }
  [[nodiscard]] const ActorRef& actor() const noexcept { return actor_; }
  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] Heartbeats& heartbeats() const noexcept { return *heartbeats_; }

  /// Null if no secret is set.
  [[nodiscard]] const std::shared_ptr<const Credentials>& credentials() const noexcept {
    return credentials_;
  }

  /// Every link transport in this build, and the ones that this context may use.
  [[nodiscard]] const std::vector<TransportInfo>& transports() const noexcept {
    return transports_;
  }
  [[nodiscard]] const std::vector<Backend>& usable_backends() const noexcept {
    return usable_backends_;
  }

  /// Only for running workers and for the `Context` handle, because the runtime outlives those.
  [[nodiscard]] ActorRuntime& runtime() const noexcept { return *runtime_; }
  /// For other handles, which may outlive the runtime. Null once the runtime is destroyed.
  [[nodiscard]] std::shared_ptr<ActorRuntime> runtime_if_any() const noexcept {
    return runtime_if_any_.lock();
  }

  Result<Worker> add_worker(bool local);
  /// A worker for Ferry's own use, which `workers` leaves out. Only while the context is created.
  Result<Worker> add_hidden_worker();
  Result<void> shutdown();
  Result<void> check_all_closed();
  ContextInfo describe();
  /// The application's workers whose loops are still running.
  std::vector<std::shared_ptr<WorkerState>> workers();

  /// Called by a worker whose loop has closed, which happens after its actor has exited. The
  /// context then joins the worker's thread. `outcome` says what the worker failed to deliver.
  void on_worker_loop_closed(WorkerState& worker, const Result<void>& outcome);

 private:
  friend class ContextActor;

  Result<void> select_transports();
  Result<void> start(const RuntimeMaker& make_runtime);
  void on_actor_exit();
  void stop_if_done();
  void log_if_pinned_actors_stay();
  [[nodiscard]] std::string pinned_actors();
  [[nodiscard]] std::string scheduled_actors() const;
  [[nodiscard]] std::string why_not_stopped();

  // These members do not change once `create` has returned.
  const Settings settings_;
  const Log log_;
  ContextId id_{};
  std::shared_ptr<const Credentials> credentials_;
  std::vector<TransportInfo> transports_;
  std::vector<Backend> usable_backends_;
  Ref<Loop> loop_;
  std::shared_ptr<Heartbeats> heartbeats_;
  std::shared_ptr<ActorRuntime> runtime_;
  std::weak_ptr<ActorRuntime> runtime_if_any_;
  std::shared_ptr<const RunningActors> running_actors_;  ///< Null for an attached system.
  ActorRef actor_;

  std::thread thread_;
  std::promise<void> thread_done_;
  std::atomic<bool> stopping_{false};

  /// Each worker's thread, until it is joined. A local worker has an empty `std::thread`.
  std::map<WorkerState*, std::thread> worker_threads_;
  const WorkerState* hidden_worker_ = nullptr;
  std::mutex worker_threads_mutex_;

  List<Pending<void>> shutdowns_;
  Result<void> outcome_;
  bool shutdown_requested_ = false;
  bool actor_exited_ = false;
};

}  // namespace ferry::detail
