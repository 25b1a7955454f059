// The three ways to create a context. They are in this layer because they join the services to the
// actors below.

#include "actors/context/runtime.hpp"
#include "actors/context/state.hpp"
#include "ferry/actor.hpp"
#include "services/group/group_state.hpp"
#include "services/remote/node.hpp"
#include "services/remote/routing/dialling.hpp"
#include "services/remote/service.hpp"
#include "services/top/service.hpp"

namespace ferry {
namespace detail {
namespace {

class AllServices final : public Services {
 public:
  explicit AllServices(caf::actor_system& system) : node_(std::make_shared<Node>(system)) {}

  [[nodiscard]] const std::shared_ptr<Node>& node() const noexcept { return node_; }

  void on_worker_start(WorkerState& worker) override {
    node_->attach(worker.context());
    serve_actors(worker);
    top_->serve(worker);
  }
  void on_endpoint_opened(EndpointState& endpoint) override { resume_node_on(node_, endpoint); }
  Future<void> flush(WorkerState& worker) override { return flush_held_messages(node_, worker); }
  void on_greeting(WorkerState& worker, ConnectionRequest request) override {
    GroupState::on_request(worker, std::move(request));
  }
  void shut_down(bool own_system) override { node_->shut_down(own_system); }

 private:
  std::shared_ptr<Node> node_;
  std::shared_ptr<top::Service> top_ = std::make_shared<top::Service>();
};

std::unique_ptr<Services> make_services(caf::actor_system& system) {
  return std::make_unique<AllServices>(system);
}

Result<Context> context_on(const Config& config, const ContextState::RuntimeMaker& make_runtime) {
  FERRY_TRY(auto state, ContextState::create(config, make_runtime));
  auto context = Access::make<Context>(state);
  FERRY_TRY(top::listen_if_asked(*state));
  return context;
}

}  // namespace

const std::shared_ptr<Node>& Node::of(const ActorRuntime& runtime) noexcept {
  return static_cast<AllServices&>(runtime.services()).node();
}

}  // namespace detail

Result<Context> Context::create(const Config& config) { return create_context({}, config); }

Result<Context> create_context(const std::function<void(caf::actor_system_config&)>& customize,
                               const Config& config) {
  return detail::context_on(config, [&customize] {
    return detail::ActorRuntime::start(customize, detail::make_services);
  });
}

Result<Context> attach(caf::actor_system& system, const Config& config) {
  if (!detail::is_configured(system))
    return Error(Errc::invalid_argument,
                 "call ferry::configure on the system's config before building the system");
  return detail::context_on(config, [&system] {
    return std::make_shared<detail::ActorRuntime>(system, detail::make_services);
  });
}

}  // namespace ferry
