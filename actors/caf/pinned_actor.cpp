#include "actors/caf/pinned_actor.hpp"

#include <limits>

#include "ferry/actor.hpp"

namespace ferry::detail {

PinnedActor::PinnedActor(caf::actor_config& config, Loop& loop)
    : event_based_actor(config), loop_(loop), inbound_(home_system()) {
  set_exit_handler([this](caf::exit_msg& exit) {
    if (!finishing_ && exit.reason == caf::exit_reason::user_shutdown) {
      on_stop_request();
    } else if (finishing_ || exit.reason) {
      quit(exit.reason);
    }
  });
  survive_stray_messages(
      *this,
      {Errc::invalid_argument,
       "this Ferry actor takes no message of that form; a tag must be a ferry::Tag, data Bytes "
       "or a BufferCell, an offset or a size a std::uint64_t, and a time limit a caf::timespan"});
}

void PinnedActor::Inbound::run(caf::resumable* actor) {
  while (resume(actor, std::numeric_limits<std::size_t>::max())) {
  }
}

// The launch is always lazy, so that the first message initialises the actor on the loop's thread.
void PinnedActor::launch(CafContext* /*context*/, bool /*lazy*/, bool hide) {
  event_based_actor::launch(&inbound_, true, hide);
}

Enqueued PinnedActor::enqueue(caf::mailbox_element_ptr element, CafContext* /*context*/) {
  loop_->post([this, alive = caf::strong_actor_ptr(ctrl()),
               element = std::move(element)]() mutable { deliver(std::move(element)); });
  return static_cast<Enqueued>(true);
}

void PinnedActor::deliver(caf::mailbox_element_ptr element) {
  const bool is_dead_letter =
      exited_ && !loop_->stopping() && !element->content().match_elements<caf::exit_msg>();
  if (const caf::actor responder = is_dead_letter ? spawn_dead_letter_responder() : nullptr) {
    auto* pinned = caf::actor_cast<PinnedActor*>(responder);
    pinned->deliver(std::move(element));
    pinned->finish({});
    return;
  }
  event_based_actor::enqueue(std::move(element), &inbound_);
}

void PinnedActor::finish(const caf::error& reason) {
  loop_->post([this, alive = caf::strong_actor_ptr(ctrl()), reason] {
    finishing_ = true;
    deliver(make_element(nullptr, caf::make_message_id(),
                         caf::make_message(caf::exit_msg{{}, reason})));
  });
}

void PinnedActor::on_exit() {
  exited_ = true;
  on_ended(fail_state_);
}

}  // namespace ferry::detail
