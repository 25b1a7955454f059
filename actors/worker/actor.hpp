#pragma once

#include "actors/supervision/supervising_actor.hpp"
#include "actors/worker/state.hpp"

namespace ferry::detail {

/// The actor of a worker. It supervises the transports, listeners, endpoints and pinned actors on
/// the worker's loop, and is never restarted.
class WorkerActor final : public SupervisingActor {
 public:
  WorkerActor(caf::actor_config& config, std::shared_ptr<WorkerState> state);

  caf::behavior make_behavior() override;

 private:
  void on_stop_request() override;
  void on_ended(const caf::error& reason) override;

  std::shared_ptr<WorkerState> state_;
};

}  // namespace ferry::detail
