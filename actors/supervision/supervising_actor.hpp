#pragma once

#include "actors/caf/pinned_actor.hpp"
#include "actors/supervision/supervision.hpp"
#include "core/runtime/waits.hpp"

// The base class and the shared limits of Ferry's own supervisors.

namespace ferry::detail {

/// The time that one of Ferry's own actors gets to stop before it is killed. It is added to the
/// actor's close timeout, if there is one.
inline constexpr std::chrono::milliseconds stop_margin{500};

/// The restart budget that each listener and each transport has to itself. If every start fails,
/// the supervisor gives up after about five seconds.
inline RestartBudget own_restart_budget() {
  return {10, std::chrono::seconds(30), Backoff(), true};
}

/// The base of the two actors that have children: the context and the worker. When asked to stop,
/// it first stops its children, in reverse order of starting.
class SupervisingActor : public PinnedActor {
 public:
  SupervisingActor(caf::actor_config& config, Loop& its_loop)
      : PinnedActor(config, its_loop),
        supervision_(*this, SupervisorSpec(),
                     {[this](TimePoint when) { loop().start(alarm_, when); },
                      [this](const caf::error& reason) { finish(reason); },
                      [this](const std::string& event) { loop().warn(event); }}),
        alarm_([this] { supervision_.advance(); }) {}

 protected:
  [[nodiscard]] Supervision& supervision() noexcept { return supervision_; }

  caf::message_handler supervision_requests() {
    return {[this](children_atom) { return supervision_.children(); }};
  }

  void on_stop_request() override { supervision_.stop(caf::exit_reason::user_shutdown); }

  void on_ended(const caf::error& /*reason*/) override {
    alarm_.stop();
    supervision_.kill_all();
  }

 private:
  Supervision supervision_;
  Alarm alarm_;
};

}  // namespace ferry::detail
