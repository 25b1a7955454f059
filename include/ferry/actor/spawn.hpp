#pragma once

#include "ferry/actor/system.hpp"
#include "ferry/detail/called_with.hpp"

// Spawning function, class and typed actors. Every call works from any thread.

namespace ferry {
namespace detail {

/// The order in which a worker stops its actors: the application's supervisors first, then the
/// application's other actors, and last Ferry's own.
enum class Tier : std::uint8_t { own, actor, supervisor };

/// What is needed to create an actor that is pinned to a worker.
struct Pinning {
  /// Fails if the worker has stopped.
  static Result<Pinning> on(const Worker& worker);

  /// Makes the actor a child of the worker.
  void occupy(const caf::actor& actor, Tier tier) const;

  std::shared_ptr<caf::actor_system> system;
  std::shared_ptr<CafContext> home;
  std::shared_ptr<WorkerState> worker;
};

template <class Actor, caf::spawn_options Options = caf::no_spawn_options, class... Args>
auto spawn_pinned(const Worker& worker, Tier tier, caf::actor_config& config, Args&&... args)
    -> Result<caf::infer_handle_from_class_t<Actor>> {
  static_assert(std::derived_from<Actor, caf::scheduled_actor>,
                "a blocking actor cannot be pinned");
  FERRY_TRY(const Pinning pinning, Pinning::on(worker));
  auto actor = pinning.system->spawn_class<Pinned<Actor>, Options>(config, pinning.home,
                                                                   std::forward<Args>(args)...);
  pinning.occupy(caf::actor_cast<caf::actor>(actor), tier);
  return actor;
}

template <class Handle>
Handle spawned_at(SourceLine line, Handle actor) {
  note_spawn(caf::actor_cast<caf::strong_actor_ptr>(actor), line);
  return actor;
}

template <class Handle>
Result<Handle> spawned_at(SourceLine line, Result<Handle> actor) {
  if (actor) note_spawn(caf::actor_cast<caf::strong_actor_ptr>(*actor), line);
  return actor;
}

}  // namespace detail

/// On CAF's scheduler, as `system_of(context).spawn` does.
template <class Actor, class... Args>
auto spawn(detail::CalledWith<Context> context, Args&&... args) {
  return detail::spawned_at(context.line,
                            system_of(context.handle).spawn<Actor>(std::forward<Args>(args)...));
}

template <class Function, class... Args>
auto spawn(detail::CalledWith<Context> context, Function function, Args&&... args) {
  return detail::spawned_at(
      context.line,
      system_of(context.handle).spawn(std::move(function), std::forward<Args>(args)...));
}

/// Pinned to `worker`: its handlers run on that thread, between the worker's other work, and must
/// not block. It lives until it exits or the worker stops, whether or not anything refers to it.
template <class Actor, class... Args>
auto spawn(detail::CalledWith<Worker> worker, Args&&... args) {
  caf::actor_config config;
  return detail::spawned_at(worker.line,
                            detail::spawn_pinned<Actor>(worker.handle, detail::Tier::actor, config,
                                                        std::forward<Args>(args)...));
}

template <class Function, class... Args>
auto spawn(detail::CalledWith<Worker> worker, Function function, Args&&... args) {
  using Actor = caf::infer_impl_from_fun_t<Function>;
  caf::actor_config config;
  config.init_fun = caf::detail::init_fun_factory<Actor, Function>()(std::move(function),
                                                                     std::forward<Args>(args)...);
  return detail::spawned_at(
      worker.line, detail::spawn_pinned<Actor>(worker.handle, detail::Tier::actor, config));
}

}  // namespace ferry
