#pragma once

#include <optional>

#include "actors/caf/actor_names.hpp"
#include "actors/caf/compat.hpp"
#include "actors/context/services.hpp"

namespace ferry::detail {

/// A context's CAF system, and the services that run on it. Either Ferry creates the system or the
/// application supplies it.
class ActorRuntime {
 public:
  using MakeServices = std::unique_ptr<Services> (*)(caf::actor_system&);
  using Customize = std::function<void(caf::actor_system_config&)>;

  /// Creates a CAF system that the runtime owns. `customize` may be empty.
  static Result<std::shared_ptr<ActorRuntime>> start(const Customize& customize,
                                                     MakeServices make_services);

  ActorRuntime(const Customize& customize, MakeServices make_services);
  ActorRuntime(caf::actor_system& system, MakeServices make_services)
      : system_(&system), services_(make_services(system)) {}

  /// If the runtime owns the system, this waits for the application's actors to exit.
  ~ActorRuntime() {
    services_->shut_down(own_system_.has_value());
    services_.reset();
    if (running_) running_->await_all();
  }

  [[nodiscard]] caf::actor_system& system() noexcept { return *system_; }
  /// Null unless the runtime owns the system.
  [[nodiscard]] std::shared_ptr<const RunningActors> running_actors() const { return running_; }
  [[nodiscard]] Services& services() const noexcept { return *services_; }

  /// Spawns a hidden actor, so that `await_all_actors_done` waits only for the application's
  /// actors.
  template <class Actor, class... Args>
  caf::actor spawn(Args... args) {
    caf::actor actor = system_->spawn<Actor, caf::hidden>(std::move(args)...);
    release_runtime_on_this_thread();
    return actor;
  }

 private:
  std::optional<caf::actor_system_config> own_config_;
  std::optional<caf::actor_system> own_system_;
  caf::actor_system* system_ = nullptr;
  std::shared_ptr<RunningActors> running_;
  std::unique_ptr<Services> services_;
};

}  // namespace ferry::detail
