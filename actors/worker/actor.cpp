#include "actors/worker/actor.hpp"

#include "actors/worker/requests.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace detail {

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
  state_->stopping_ = true;
  SupervisingActor::on_stop_request();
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
