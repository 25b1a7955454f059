#include "actors/caf/pinned_actor.hpp"

#include <caf/scheduler/abstract_coordinator.hpp>
#include <limits>

#include "ferry/actor.hpp"

namespace ferry::detail {

PinnedActor::PinnedActor(caf::actor_config& config, Loop& loop)
    : event_based_actor(config),
      loop_(loop),
      outbound_(&home_system()),
      inbound_(home_system(), outbound_) {
  set_exit_handler([this](caf::exit_msg& exit) {
    if (!finishing_ && exit.reason == caf::exit_reason::user_shutdown) {
      on_stop_request();
    } else if (finishing_ || exit.reason) {
      quit(exit.reason);
    }
  });
  // By default an error kills an actor, and an unknown message is printed.
  set_error_handler([](caf::error&) {});
  set_default_handler([](caf::scheduled_actor*, caf::message_view&) -> caf::result<caf::message> {
    return to_caf_error(
        {Errc::invalid_argument,
         "this Ferry actor takes no message of that form; a tag must be a ferry::Tag, data Bytes "
         "or a BufferCell, and a time limit a caf::timespan"});
  });
}

void PinnedActor::Inbound::exec_later(caf::resumable* actor) {
  while (actor->resume(&outbound, std::numeric_limits<std::size_t>::max()) ==
         caf::resumable::resume_later) {
  }
  intrusive_ptr_release(actor);
}

void PinnedActor::Outbound::exec_later(caf::resumable* actor) {
  system().scheduler().enqueue(actor);
}

// Always lazy: the first message initialises the actor, on its own thread.
void PinnedActor::launch(caf::execution_unit* /*context*/, bool /*lazy*/, bool hide) {
  event_based_actor::launch(&inbound_, true, hide);
}

void PinnedActor::enqueue(caf::mailbox_element_ptr element, caf::execution_unit* /*context*/) {
  loop_->post([this, alive = caf::strong_actor_ptr(ctrl()),
               element = std::move(element)]() mutable { deliver(std::move(element)); });
}

void PinnedActor::deliver(caf::mailbox_element_ptr element) {
  const bool for_heir =
      exited_ && !loop_->stopping() && !element->content().match_elements<caf::exit_msg>();
  if (const caf::actor heir = for_heir ? spawn_heir() : nullptr) {
    auto* pinned = caf::actor_cast<PinnedActor*>(heir);
    pinned->deliver(std::move(element));
    pinned->finish({});
    return;
  }
  event_based_actor::enqueue(std::move(element), &inbound_);
}

void PinnedActor::finish(const caf::error& reason) {
  loop_->post([this, alive = caf::strong_actor_ptr(ctrl()), reason] {
    finishing_ = true;
    deliver(
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, caf::exit_msg{{}, reason}));
  });
}

void PinnedActor::on_exit() {
  exited_ = true;
  on_ended(fail_state());
}

}  // namespace ferry::detail
