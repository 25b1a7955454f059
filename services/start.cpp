#include "actors/context/runtime.hpp"

#include "actors/context/state.hpp"
#include "core/os/thread.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace detail {
namespace {

Result<std::shared_ptr<ActorRuntime>> start_customized(
    const std::function<void(caf::actor_system_config&)>& customize) {
  // CAF crashes if it cannot start one of its own: up to four for actors, and three that help.
  FERRY_TRY(check_room_for_threads(7));
  try {
    return std::make_shared<ActorRuntime>(customize);
  } catch (const std::exception& failure) {
    return make_error(Errc::system, "cannot start CAF: {}", failure.what());
  }
}

Result<Context> context_on(const Config& config, const ContextState::RuntimeMaker& make_runtime) {
  FERRY_TRY(auto state, ContextState::create(config, make_runtime));
  return Access::make<Context>(std::move(state));
}

}  // namespace

ActorRuntime::ActorRuntime(const std::function<void(caf::actor_system_config&)>& customize) {
  caf::actor_system_config& config = own_config_.emplace();
  configure(config);
  make_frugal(config);
  if (customize) customize(config);
  system_ = &own_system_.emplace(config);
  release_runtime_on_this_thread();
  node_ = std::make_shared<Node>(*system_);
}

ActorRuntime::~ActorRuntime() { node_->shut_down(own_system_.has_value()); }

Result<std::shared_ptr<ActorRuntime>> start_runtime() { return start_customized({}); }

}  // namespace detail

Result<Context> create_context(const std::function<void(caf::actor_system_config&)>& customize,
                               const Config& config) {
  return detail::context_on(config, [&customize] { return detail::start_customized(customize); });
}

Result<Context> attach(caf::actor_system& system, const Config& config) {
  if (!detail::is_configured(system))
    return Error(Errc::invalid_argument,
                 "call ferry::configure on the system's config before building the system");
  return detail::context_on(config,
                            [&system] { return std::make_shared<detail::ActorRuntime>(system); });
}

}  // namespace ferry
