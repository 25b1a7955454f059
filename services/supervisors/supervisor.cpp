// The application's supervisors.

#include "ferry/actor/supervisor.hpp"

#include "actors/context/runtime.hpp"
#include "actors/supervision/supervision.hpp"
#include "actors/worker/state.hpp"
#include "core/diagnostics/text.hpp"
#include "services/remote/node.hpp"
#include "services/remote/proxy.hpp"

namespace ferry {
namespace {

using namespace detail;

Task<Result<caf::actor>> start_child(std::shared_ptr<Node> node, Start start, std::string name) {
  FERRY_CO_TRY(const Started started, co_await Access::state(start)());
  const auto published =
      name.empty()
          ? Result<void>()
          : node->names.publish(name, caf::actor_cast<caf::strong_actor_ptr>(started.actor),
                                started.interface(node->system));
  if (published) co_return started.actor;
  caf::anon_send_exit(started.actor, caf::exit_reason::kill);
  co_return published.error();
}

class SupervisorActor : public caf::event_based_actor {
 public:
  SupervisorActor(caf::actor_config& config, std::shared_ptr<WorkerState> worker,
                  const SupervisorSpec& spec)
      : event_based_actor(config),
        worker_(std::move(worker)),
        alarm_([this] { supervision_.advance(); }),
        supervision_(*this, spec,
                     {[this](TimePoint when) { worker_->loop().start(alarm_, when); },
                      [this](const caf::error& reason) { finish(reason); },
                      [this](const std::string& event) { worker_->loop().warn(event); }}) {
    survive_stray_messages(*this,
                           {Errc::invalid_argument, "a supervisor takes no message of that form"});
    set_exit_handler([this](caf::exit_msg& exit) { on_exit_message(exit); });
  }

  caf::behavior make_behavior() override {
    return {
        [this](children_atom) { return supervision_.children(); },
        [this](add_child_atom, const Cell<ChildSpec>& cell) {
          add(cell.take().value_or(ChildSpec()));
        },
        [this](remove_child_atom, const std::string& name) {
          auto promise = make_response_promise();
          if (supervision_.remove(name, [promise]() mutable { acknowledge(promise); })) return;
          promise.deliver(to_caf_error(
              make_error(Errc::not_found, "the supervisor has no child {}", in_quotes(name))));
        },
    };
  }

 private:
  void add(const ChildSpec& child) {
    auto answer = [promise = make_response_promise()](const Result<caf::actor>& outcome) mutable {
      outcome ? promise.deliver(*outcome) : promise.deliver(to_caf_error(outcome.error()));
    };
    if (child.name.empty() || !Access::state(child.start))
      return answer(Error(Errc::invalid_argument, "a child needs a name and a start function"));
    if (!names_.insert(child.name).second)
      return answer(make_error(Errc::invalid_argument, "the supervisor has a child {} already",
                               in_quotes(child.name)));
    InternalChildSpec spec;
    spec.name = child.name;
    spec.restart = child.restart;
    spec.stop_deadline = child.stop_deadline.get();
    spec.on_gone = [this, name = child.name] { names_.erase(name); };
    spec.start_later = [this, child] { return start(child); };
    supervision_.add_later(std::move(spec), answer);
  }

  // A child on another node is linked there, so that it ends if this node does. With a link here
  // too, killing the child would kill the supervisor.
  Future<caf::actor> start(const ChildSpec& child) {
    const auto link = [this, alive = caf::strong_actor_ptr(ctrl())](Result<caf::actor> outcome) {
      Proxy* proxy = outcome ? as_proxy(caf::actor_cast<caf::strong_actor_ptr>(*outcome)) : nullptr;
      if (proxy != nullptr) proxy->tell_link(PacketKind::link, this);
      return outcome;
    };
    const auto runtime = worker_->context().runtime_if_any();
    if (!runtime) return ready_future<caf::actor>(worker_->loop(), worker_stopped_error());
    return detail::spawn(worker_->loop(), start_child, Node::of(*runtime), child.start,
                         child.publish_as)
        .then(link);
  }

  void on_exit_message(const caf::exit_msg& exit) {
    if (finishing_) return quit(*finishing_);
    if (exit.reason) supervision_.stop(exit.reason);
  }

  // `quit` works only inside a handler.
  void finish(const caf::error& reason) {
    finishing_ = reason;
    detail::send_exit(caf::actor_cast<caf::actor>(this), {});
  }

  void on_exit() override {
    alarm_.stop();
    supervision_.kill_all();
  }

  std::shared_ptr<WorkerState> worker_;
  Alarm alarm_;
  Supervision supervision_;
  std::set<std::string> names_;
  std::optional<caf::error> finishing_;
};

/// Stops a supervisor that did not get all its children, also if the task is destroyed.
struct Unfinished : Immovable {
  ~Unfinished() {
    if (supervisor) caf::anon_send_exit(supervisor, caf::exit_reason::user_shutdown);
  }
  caf::actor supervisor;
};

Task<Result<caf::actor>> start_supervisor(const Worker& worker, const SupervisorSpec& spec) {
  caf::actor_config config;
  Unfinished unfinished;
  FERRY_CO_TRY(unfinished.supervisor,
               (spawn_pinned<SupervisorActor, caf::hidden>(worker, Tier::supervisor, config,
                                                           Access::state(worker), spec)));
  for (const ChildSpec& child : spec.children) {
    auto adding = add_child(worker, unfinished.supervisor, child);
    FERRY_CO_TRY(co_await adding);
  }
  co_return std::exchange(unfinished.supervisor, nullptr);
}

}  // namespace

Future<caf::actor> spawn_supervisor(const Worker& worker, SupervisorSpec spec) {
  return worker.spawn(start_supervisor, worker.clone(), std::move(spec));
}

Future<caf::actor> add_child(const Worker& worker, const caf::actor& supervisor, ChildSpec child) {
  return ferry::request<caf::actor>(worker, supervisor, add_child_atom_v,
                                    Cell<ChildSpec>(std::move(child)));
}

Future<void> remove_child(const Worker& worker, const caf::actor& supervisor,
                          std::string_view name) {
  return ferry::request<void>(worker, supervisor, remove_child_atom_v, std::string(name));
}

Future<std::vector<Child>> children_of(const Worker& worker, const caf::actor& supervisor) {
  return ferry::request<std::vector<Child>>(worker, supervisor, children_atom_v);
}

}  // namespace ferry
