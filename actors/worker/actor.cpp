#include "actors/worker/actor.hpp"

#include "actors/context/runtime.hpp"
#include "actors/worker/requests.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace detail {
namespace {

constexpr std::chrono::milliseconds time_for_dials{500};

}  // namespace

WorkerActor::WorkerActor(caf::actor_config& config, std::shared_ptr<WorkerState> state)
    : SupervisingActor(config, state->loop()), state_(std::move(state)) {
  state_->children_.emplace(*state_, supervision());
}

caf::behavior WorkerActor::make_behavior() {
  return worker_requests(*this, *state_)
      .or_else(region_requests(*this, *state_))
      .or_else(supervision_requests());
}

void WorkerActor::on_stop_request() {
  if (std::exchange(state_->stopping_, true)) return;
  // A worker that is stopping its children opens no connection, so dials get a moment first.
  Future<void> held = state_->context().runtime().services().flush(*state_);
  if (!held.valid()) return SupervisingActor::on_stop_request();
  std::move(held)
      .timeout(time_for_dials)
      .then([this, alive = caf::strong_actor_ptr(ctrl())](const Result<void>&) {
        if (state_) SupervisingActor::on_stop_request();
      })
      .detach();
}

void WorkerActor::on_ended(const caf::error& reason) {
  SupervisingActor::on_ended(reason);
  // Posted, so that it runs after the exit messages of the children that have just been killed.
  loop().post([state = std::move(state_)] { state->tear_down(); });
}

}  // namespace detail

caf::actor actor_of(const Worker& worker) {
  return detail::live(detail::Access::state(worker), "Worker").actor().get();
}

}  // namespace ferry
