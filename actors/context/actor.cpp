#include "actors/context/actor.hpp"

#include "actors/context/runtime.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace detail {

void ContextActor::supervise_worker(const caf::actor& worker, Nanoseconds close_timeout) {
  InternalChildSpec spec;
  spec.name = "worker";
  spec.stop_deadline = close_timeout + 3 * stop_margin;
  spec.independent = true;
  spec.start = [worker] { return Result<caf::actor>(worker); };
  if (!supervision().add(std::move(spec)))
    caf::anon_send_exit(worker, caf::exit_reason::user_shutdown);
}

void ContextActor::on_ended(const caf::error& reason) {
  SupervisingActor::on_ended(reason);
  std::exchange(state_, nullptr)->on_actor_exit();
}

}  // namespace detail

caf::actor actor_of(const Context& context) {
  return detail::live(detail::Access::state(context), "Context").actor().get();
}

caf::actor_system& system_of(const Context& context) {
  detail::release_runtime_at_thread_end();
  return detail::live(detail::Access::state(context), "Context").runtime().system();
}

}  // namespace ferry
