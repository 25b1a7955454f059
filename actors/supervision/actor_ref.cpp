#include "actors/supervision/actor_ref.hpp"

#include "actors/caf/compat.hpp"

namespace ferry::detail {

void ActorRef::reset(const caf::actor& actor) {
  const std::lock_guard lock(mutex_);
  actor_ = std::make_shared<caf::actor>(actor);
}

caf::actor ActorRef::get() const {
  const std::lock_guard lock(mutex_);
  return actor_ ? *actor_ : nullptr;
}

void ActorRef::stop() const { caf::anon_send_exit(get(), caf::exit_reason::user_shutdown); }

void ActorRef::exit(const Error& reason) const { send_exit(get(), to_caf_error(reason)); }

}  // namespace ferry::detail
