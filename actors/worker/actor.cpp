#include "ferry/actor.hpp"

#include "actors/caf/pinned_actor.hpp"
#include "actors/context/runtime.hpp"
#include "actors/endpoint/requests.hpp"
#include "actors/endpoint/state.hpp"
#include "actors/listener/state.hpp"
#include "actors/supervision/actor_ref.hpp"
#include "actors/supervision/supervision.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace detail {
namespace {

using namespace std::chrono_literals;

/// What a child gets, beyond its close timeout if it has one, before it is killed.
constexpr auto stop_margin = 500ms;

constexpr std::string_view pinned_prefix = "actor ";

/// For each listener and transport. One whose start keeps failing is given up after five seconds.
RestartBudget own_restart_budget() { return {10, 30s, Backoff(), true}; }

class SupervisingActor : public PinnedActor {
 public:
  SupervisingActor(caf::actor_config& config, Loop& its_loop)
      : PinnedActor(config, its_loop),
        supervisor(*this, SupervisorSpec(),
                   {[this](TimePoint when) { loop().start(alarm_, when); },
                    [this](const caf::error& reason) { finish(reason); },
                    [this](const std::string& event) { loop().warn(event); }}),
        alarm_([this] { supervisor.advance(); }) {}

  Supervision supervisor;

 protected:
  caf::message_handler supervisor_requests() {
    return {[this](children_atom) { return supervisor.children(); }};
  }

  void on_stop_request() override { supervisor.stop(caf::exit_reason::user_shutdown); }

  void on_ended(const caf::error& /*reason*/) override {
    alarm_.stop();
    supervisor.kill_all();
  }

 private:
  Alarm alarm_;
};

class ContextActor final : public SupervisingActor {
 public:
  ContextActor(caf::actor_config& config, std::shared_ptr<ContextState> state)
      : SupervisingActor(config, *state->loop), state_(std::move(state)) {}

  caf::behavior make_behavior() override { return supervisor_requests(); }

 private:
  void on_ended(const caf::error& reason) override {
    SupervisingActor::on_ended(reason);
    std::exchange(state_, nullptr)->on_actor_exit();
  }

  std::shared_ptr<ContextState> state_;
};

class WorkerActor final : public SupervisingActor {
 public:
  WorkerActor(caf::actor_config& config, std::shared_ptr<WorkerState> state)
      : SupervisingActor(config, *state->loop), state_(std::move(state)) {}

  caf::behavior make_behavior() override {
    return requests_for(*this, *state_).or_else(supervisor_requests());
  }

 private:
  void on_stop_request() override {
    state_->on_stop_request();
    SupervisingActor::on_stop_request();
  }

  void on_ended(const caf::error& reason) override {
    SupervisingActor::on_ended(reason);
    // Behind the exit messages of any children that were left.
    loop().post([state = std::move(state_)] { state->tear_down(); });
  }

  std::shared_ptr<WorkerState> state_;
};

class TransportActor final : public PinnedActor {
 public:
  TransportActor(caf::actor_config& config, WorkerState* worker, TransportSlot* slot)
      : PinnedActor(config, *worker->loop), slot_(*slot) {
    slot_.instance = slot_.backend.create(loop(), worker->context->settings);
    slot_.instance->on_failure = [self = caf::weak_actor_ptr(ctrl())](const Error& cause) {
      if (const auto actor = self.lock())
        detail::send_exit(caf::actor_cast<caf::actor>(actor), to_caf_error(cause));
    };
  }

  caf::behavior make_behavior() override {
    return {[](children_atom) { return std::vector<Child>(); }};
  }

 private:
  void on_ended(const caf::error& /*reason*/) override { slot_.instance.reset(); }

  TransportSlot& slot_;
};

class ListenerActor final : public PinnedActor {
 public:
  ListenerActor(caf::actor_config& config, std::shared_ptr<ListenerState> state)
      : PinnedActor(config, state->loop), state_(std::move(state)) {}

  caf::behavior make_behavior() override { return requests_for(*this, *state_); }

 private:
  void on_ended(const caf::error& /*reason*/) override {
    std::exchange(state_, nullptr)->close_socket();
  }

  std::shared_ptr<ListenerState> state_;
};

class EndpointActor final : public PinnedActor {
 public:
  EndpointActor(caf::actor_config& config, std::shared_ptr<EndpointState> state)
      : PinnedActor(config, state->loop), state_(std::move(state)), remains_(state_) {}

  caf::behavior make_behavior() override { return requests_for(*this, *state_); }

 private:
  void on_stop_request() override { state_->on_stop_request(); }

  void on_ended(const caf::error& reason) override {
    std::exchange(state_, nullptr)->on_actor_exit(from_caf_error(reason));
  }

  // Monitors hear of an ending at once, yet what has arrived stays receivable by message.
  caf::actor spawn_dead_letter_responder() override {
    const auto state = remains_.lock();
    return state ? state->worker->context->runtime->spawn<EndpointActor>(state) : nullptr;
  }

  std::shared_ptr<EndpointState> state_;
  std::weak_ptr<EndpointState> remains_;
};

Supervision& supervisor_of(const ActorRef& parent) {
  return caf::actor_cast<SupervisingActor*>(parent.get())->supervisor;
}

template <class Actor, class State>
caf::actor spawn_for(const ContextState& context, State& state) {
  caf::actor actor = context.runtime->spawn<Actor>(state.shared_from_this());
  state.actor.reset(actor);
  return actor;
}

}  // namespace

void ActorRef::reset(const caf::actor& actor) {
  const std::lock_guard lock(mutex_);
  actor_ = std::make_shared<caf::actor>(actor);
}

caf::actor ActorRef::get() const {
  const std::lock_guard lock(mutex_);
  return actor_ ? *actor_ : nullptr;
}

void ActorRef::stop() const { caf::anon_send_exit(get(), caf::exit_reason::user_shutdown); }

void ActorRef::exit(const Error& reason) const { send_exit(get(), to_caf_error(reason)); }

void spawn_root(ContextState& context) { spawn_for<ContextActor>(context, context); }

void spawn_supervised(WorkerState& worker) {
  InternalChildSpec spec;
  spec.name = "worker";
  spec.stop_deadline = worker.context->settings.close_timeout + 3 * stop_margin;
  spec.independent = true;
  const caf::actor actor = spawn_for<WorkerActor>(*worker.context, worker);
  spec.start = [actor] { return Result<caf::actor>(actor); };
  worker.context->loop->post([context = worker.context, spec = std::move(spec), actor] {
    if (!supervisor_of(context->actor).add(spec))
      caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
  });
}

Result<void> spawn_supervised(WorkerState& worker, TransportSlot& transport) {
  InternalChildSpec spec;
  spec.name = fmt::format("transport {}", transport.backend.name);
  spec.restart = Restart::permanent;
  spec.own_budget = own_restart_budget();
  spec.on_given_up = [&transport](const Error& cause) { transport.given_up = cause; };
  spec.stop_deadline = stop_margin;
  spec.start = [&, again = false]() mutable {
    worker.restarts += std::exchange(again, true) ? 1U : 0U;
    return worker.context->runtime->spawn<TransportActor>(&worker, &transport);
  };
  spec.on_down = [&](const caf::error& reason) {
    worker.on_transport_down(transport, from_caf_error(reason));
  };
  return supervisor_of(worker.actor).add(std::move(spec));
}

Result<void> spawn_supervised(ListenerState& listener) {
  InternalChildSpec spec;
  spec.name = "listener";
  spec.restart = Restart::transient;
  spec.own_budget = own_restart_budget();
  spec.is_wanted = [&listener] { return !listener.stop_requested; };
  spec.on_given_up = [&listener](const Error& cause) { listener.given_up = cause; };
  spec.stop_deadline = stop_margin;
  spec.independent = true;
  spec.start = [&listener, again = false]() mutable -> Result<caf::actor> {
    listener.worker->restarts += std::exchange(again, true) ? 1U : 0U;
    FERRY_TRY(listener.open_socket());
    return spawn_for<ListenerActor>(*listener.worker->context, listener);
  };
  spec.on_gone = [state = listener.shared_from_this()] { state->on_gone(); };
  return supervisor_of(listener.worker->actor).add(std::move(spec));
}

Result<void> spawn_supervised(EndpointState& endpoint) {
  const ContextState& context = *endpoint.worker->context;
  InternalChildSpec spec;
  spec.name = "endpoint " + endpoint.peer_address;
  spec.stop_deadline = context.settings.close_timeout + stop_margin;
  spec.independent = true;
  spec.start = [&] { return spawn_for<EndpointActor>(context, endpoint); };
  return supervisor_of(endpoint.worker->actor).add(std::move(spec));
}

void cancel_restart(ListenerState& listener) {
  supervisor_of(listener.worker->actor).forget_unwanted();
}

std::vector<std::string> pinned_actors_of(const WorkerState& worker) {
  std::vector<std::string> names;
  if (!worker.actor.get()) return names;
  for (Child& child : supervisor_of(worker.actor).children()) {
    if (child.name.starts_with(pinned_prefix)) names.push_back(std::move(child.name));
  }
  return names;
}

void Placement::occupy(const caf::actor& actor, Tier tier) const {
  release_runtime_at_thread_end();
  InternalChildSpec spec;
  spec.name = fmt::format("{}{}", pinned_prefix, actor.id());
  spec.tier = tier;
  spec.stop_deadline =
      tier == Tier::supervisor ? worker->context->settings.close_timeout : stop_margin;
  spec.independent = true;
  spec.start = [actor] { return Result<caf::actor>(actor); };
  worker->loop->submit([state = worker, spec = std::move(spec), actor] {
    if (state->torn_down || !supervisor_of(state->actor).add(spec))
      caf::anon_send_exit(actor, caf::exit_reason::kill);
  });
}

}  // namespace detail

using detail::Access;
using detail::live;

caf::actor_system& system_of(const Context& context) {
  detail::release_runtime_at_thread_end();
  return live(Access::state(context), "Context").runtime->system();
}

caf::actor actor_of(const Context& context) {
  return live(Access::state(context), "Context").actor.get();
}

caf::actor actor_of(const Worker& worker) {
  return live(Access::state(worker), "Worker").actor.get();
}

caf::actor actor_of(const Listener& listener) {
  return live(Access::state(listener), "Listener").actor.get();
}

caf::actor actor_of(const Endpoint& endpoint) {
  return live(Access::state(endpoint), "Endpoint").actor.get();
}

}  // namespace ferry
