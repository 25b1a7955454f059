#include "services/cluster/membership/agent.hpp"

#include "actors/caf/compat.hpp"

namespace ferry::detail {
namespace {

class MemberAgent : public caf::event_based_actor {
 public:
  MemberAgent(caf::actor_config& config, std::shared_ptr<ClusterState> cluster)
      : event_based_actor(config), cluster_(std::move(cluster)) {
    survive_stray_messages(*this,
                           {Errc::invalid_argument, "a member takes no message of that form"});
    set_exit_handler([this](caf::exit_msg& exit) {
      if (exit.reason == caf::exit_reason::user_shutdown && !cluster_->has_ended())
        return cluster_->leave(false).detach();
      if (exit.reason) quit(exit.reason);
    });
  }

  caf::behavior make_behavior() override {
    return {[this](caf::get_atom) { return load_of(system()); }};
  }

 private:
  void on_exit() override {
    const auto cluster = std::exchange(cluster_, nullptr);
    cluster->loop().submit([cluster] { cluster->end(); });
  }

  std::shared_ptr<ClusterState> cluster_;
};

}  // namespace

Result<caf::actor> spawn_agent(ClusterState& cluster) {
  caf::actor_config config;
  return spawn_pinned<MemberAgent, caf::hidden>(cluster.worker_handle(), Tier::supervisor, config,
                                                cluster.shared_from_this());
}

std::uint64_t load_of(caf::actor_system& system) { return system.registry().running(); }

}  // namespace ferry::detail
