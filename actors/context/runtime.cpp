#include "actors/context/runtime.hpp"

#include "core/diagnostics/error.hpp"
#include "core/os/thread.hpp"
#include "ferry/actor.hpp"

namespace ferry::detail {

Result<std::shared_ptr<ActorRuntime>> ActorRuntime::start(const Customize& customize,
                                                          MakeServices make_services) {
  // CAF crashes if it cannot start a thread. It starts up to four for actors and three of its own.
  FERRY_TRY(check_room_for_threads(7));
  try {
    return std::make_shared<ActorRuntime>(customize, make_services);
  } catch (const std::exception& failure) {
    return make_error(Errc::system, "cannot start CAF: {}", failure.what());
  }
}

ActorRuntime::ActorRuntime(const Customize& customize, MakeServices make_services) {
  caf::actor_system_config& config = own_config_.emplace();
  configure(config);
  use_sleeping_scheduler(config);
  if (customize) customize(config);
  system_ = &own_system_.emplace(config);
  running_ = std::make_shared<RunningActors>(*system_);
  release_runtime_on_this_thread();
  services_ = make_services(*system_);
}

}  // namespace ferry::detail
