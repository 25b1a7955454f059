#pragma once

#include <optional>

#include "actors/caf/compat.hpp"
#include "actors/supervision/actor_ref.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {

/// A context's CAF system, its own or the application's, and what other nodes can reach in it.
class ActorRuntime {
 public:
  explicit ActorRuntime(const std::function<void(caf::actor_system_config&)>& customize);
  explicit ActorRuntime(caf::actor_system& system)
      : system_(&system), node_(std::make_shared<Node>(system)) {}

  /// With a system of its own, it waits for the application's actors.
  ~ActorRuntime();

  caf::actor_system& system() noexcept { return *system_; }
  [[nodiscard]] const std::shared_ptr<Node>& node() const noexcept { return node_; }

  /// Hidden, so that `await_all_actors_done` waits for the application's actors alone.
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
  std::shared_ptr<Node> node_;
};

}  // namespace ferry::detail
