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

/// A context: its settings, its CAF system, and a loop that runs the root supervisor and the
/// heartbeats. Its thread outlives the workers, and last of all destroys the CAF system. So a
/// shutdown that gives up on a stuck worker leaves everything that the worker uses in place.
class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  using RuntimeMaker = std::function<Result<std::shared_ptr<ActorRuntime>>()>;

  static Result<std::shared_ptr<ContextState>> create(const Config& config,
                                                      const RuntimeMaker& make_runtime);
  explicit ContextState(Settings its_settings)
      : settings(std::move(its_settings)), log(settings.log_level, settings.log_sink) {}

  // Any thread.
  Result<Worker> add_worker(bool local);
  Result<void> shutdown();
  Result<void> check_all_closed();
  ContextInfo describe();
  /// Those that have not finished.
  std::vector<std::shared_ptr<WorkerState>> workers();

  /// Called by a worker whose loop has closed, with what it failed to deliver.
  void on_worker_finished(WorkerState& worker, const Result<void>& outcome);

  /// On the context's loop.
  void on_actor_exit();

  // Fixed once `create` has returned.
  const Settings settings;
  const Log log;
  ContextId id{};
  std::shared_ptr<const Credentials> credentials;  ///< Null with no secret.
  std::vector<TransportInfo> transports;
  std::vector<Backend> usable_backends;
  Ref<Loop> loop;
  std::shared_ptr<Heartbeats> heartbeats;
  std::shared_ptr<ActorRuntime> runtime;       ///< For the workers, which it outlives.
  std::weak_ptr<ActorRuntime> runtime_if_any;  ///< For handles, which may outlive it.
  ActorRef actor;

 private:
  Result<void> select_transports();
  Result<void> start(const RuntimeMaker& make_runtime);
  void stop_if_done();

  std::thread thread_;
  std::promise<void> thread_done_;
  std::atomic<bool> stopping_{false};

  /// Local workers have no thread here.
  std::mutex workers_mutex_;
  std::map<WorkerState*, std::thread> workers_;

  List<Pending<void>> shutdowns_;
  Result<void> outcome_;
  bool shutdown_requested_ = false;
  bool actor_exited_ = false;
};

}  // namespace ferry::detail
