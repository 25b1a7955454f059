#include "actors/context/runtime.hpp"
#include "actors/worker/state.hpp"
#include "ferry/actor/spawn.hpp"

namespace ferry::detail {
namespace {

/// Runs the application's pinned actors from a worker's ready queue, like all other user code.
class ReadyQueueRunner final : public Runner {
 public:
  ReadyQueueRunner(caf::actor_system& system, Loop& loop) : Runner(system), loop_(loop) {}

  // Capturing `this` is safe: the actor owns this runner, and the reference that `run` takes over
  // keeps the actor alive.
  void run(caf::resumable* actor) override {
    if (loop_->is_current()) return queue(actor);
    const Ref<Loop> loop = loop_;
    loop->post([this, actor] { queue(actor); });
  }

 private:
  static constexpr std::size_t messages_per_turn = 256;

  void queue(caf::resumable* actor) {
    loop_->follow_up([this, actor] { take_turn(actor); });
  }

  void take_turn(caf::resumable* actor) {
    if (resume(actor, messages_per_turn)) loop_->defer([this, actor] { take_turn(actor); });
  }

  Ref<Loop> loop_;
};

}  // namespace

Result<Pinning> Pinning::on(const Worker& worker) {
  const auto state = live(Access::state(worker), "Worker").shared_from_this();
  const auto runtime = state->context().runtime_if_any();
  if (!runtime || state->has_finished()) return worker_stopped_error();
  return Pinning{{runtime, &runtime->system()},
                   std::make_shared<ReadyQueueRunner>(runtime->system(), state->loop()),
                   state};
}

void Pinning::occupy(const caf::actor& actor, Tier tier) const {
  release_runtime_at_thread_end();
  worker->loop().submit([state = worker, actor, tier] {
    if (!state->children().add_pinned(actor, tier))
      caf::anon_send_exit(actor, caf::exit_reason::kill);
  });
}

}  // namespace ferry::detail
