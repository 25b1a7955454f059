#include "services/cluster/topics/actor.hpp"

#include <algorithm>

namespace ferry::detail {

void TopicWaker::wake() {
  if (!loop->is_current()) return Ref(loop)->post([self = shared_from_this()] { self->wake(); });
  if (job_ != nullptr) loop->schedule(*job_);
}

void TopicWaker::wake_at(TimePoint when) {
  if (job_ != nullptr && (!alarm_.running() || when < alarm_.when())) loop->start(alarm_, when);
}

void TopicWaker::stop() noexcept {
  job_ = nullptr;
  alarm_.stop();
}

void TopicPeer::on_failure() {
  constexpr std::chrono::milliseconds first_pause{25};
  constexpr unsigned most_doublings = 5;
  watch.reset();
  watch_serial = 0;
  ++failures;
  next_try = Clock::now();
  if (!is_reachable()) next_try += first_pause * (1U << std::min(failures - 2, most_doublings));
}

void TopicActor::watch(TopicPeer& peer) {
  if (peer.watch) return;
  peer.watch_serial = ++last_watch_serial_;
  auto on_exit = [this, alive = caf::strong_actor_ptr(ctrl()), actor = peer.actor->address(),
                  serial = peer.watch_serial](const caf::error& reason) {
    add({caf::actor_cast<caf::strong_actor_ptr>(actor),
         {},
         serial,
         from_caf_error(reason).code() == Errc::peer_lost});
  };
  peer.watch = std::make_unique<ExitWatch>(peer.actor, std::move(on_exit));
}

void TopicActor::send(TopicPeer& peer, caf::message message) {
  watch(peer);
  deliver(peer.actor, ctrl(), caf::make_message_id(), std::move(message));
}

void TopicActor::close(caf::error reason) {
  terminate(std::move(reason));
  take_arrivals();
}

void TopicActor::on_message(caf::strong_actor_ptr sender, caf::message_id id,
                            caf::message message) {
  if (id.is_request() || id.is_response()) return refuse_request(sender, id);
  add({std::move(sender), std::move(message)});
}

// A message from another node counts against that connection's budgets until it is taken from
// here, so they bound the queue.
void TopicActor::add(Arrival arrival) {
  const Ref<Loop> loop = waker_->loop;
  loop->submit(
      [this, alive = caf::strong_actor_ptr(ctrl()), arrival = std::move(arrival)]() mutable {
        if (has_terminated()) return waker_->loop->defer([late = std::move(arrival)] {});
        arrivals_.push_back(std::move(arrival));
        waker_->wake();
      });
}

void refuse_request(const caf::strong_actor_ptr& sender, caf::message_id id) {
  if (!sender || !id.is_request()) return;
  const Error refusal(Errc::refused, "the sender of a topic's events takes no requests");
  deliver(sender, nullptr, id.response_id(), caf::make_message(to_caf_error(refusal)));
}

}  // namespace ferry::detail
