#include <unordered_map>

#include "actors/caf/urgent_messages.hpp"
#include "actors/context/runtime.hpp"
#include "actors/worker/message_checks.hpp"
#include "actors/worker/state.hpp"
#include "ferry/actor/spawn.hpp"

namespace ferry::detail {
namespace {

using CheckTable = std::unordered_map<const caf::resumable*, std::function<void()>>;

/// A worker's message checks. Its runners share the table, because they may outlive the worker.
struct MessageChecks {
  std::shared_ptr<CheckTable> table = std::make_shared<CheckTable>();
};

/// Runs the application's pinned actors from a worker's ready queue, like all other user code.
class ReadyQueueRunner final : public Runner {
 public:
  ReadyQueueRunner(caf::actor_system& system, WorkerState& worker)
      : Runner(system), loop_(worker.loop()), worker_(worker.weak_from_this()) {}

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
    if (handle_messages(actor)) loop_->defer([this, actor] { take_turn(actor); });
  }

  bool handle_messages(caf::resumable* actor) {
    if (!checks_) [[unlikely]] {
      const auto worker = worker_.lock();
      checks_ = worker ? worker->service_state<MessageChecks>().table : MessageChecks().table;
    }
    const auto found = checks_->find(actor);
    if (found == checks_->end()) return resume(actor, messages_per_turn);
    const std::function<void()> check = found->second;
    for (std::size_t count = 0; count < messages_per_turn; ++count) {
      check();
      put_urgent_messages_first(actor);
      if (!resume(actor, 1)) return false;
    }
    return true;
  }

  Ref<Loop> loop_;
  std::weak_ptr<WorkerState> worker_;
  std::shared_ptr<CheckTable> checks_;
};

}  // namespace

void set_message_check(WorkerState& caller, const caf::strong_actor_ptr& actor,
                       const std::function<void()>& check) {
  const auto* key = dynamic_cast<const caf::resumable*>(actor->get());
  for (const auto& worker : caller.context().workers()) {
    // The handle keeps the key from being reused before the table has changed.
    const auto change = [worker, actor, key, check] {
      CheckTable& table = *worker->service_state<MessageChecks>().table;
      table.erase(key);
      if (check) table.emplace(key, check);
    };
    worker.get() == &caller ? change() : worker->loop().post(change);
  }
}

Result<Pinning> Pinning::on(const Worker& worker) {
  const auto state = live(Access::state(worker), "Worker").shared_from_this();
  const auto runtime = state->context().runtime_if_any();
  if (!runtime || state->has_finished()) return worker_stopped_error();
  return Pinning{{runtime, &runtime->system()},
                 std::make_shared<ReadyQueueRunner>(runtime->system(), *state),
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
