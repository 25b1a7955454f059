#include "services/cluster/topics/subscriber.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

/// The sender of one event in one actor's mailbox. CAF does not say when a message has been
/// handled, and the message itself is shared by all subscribers. But CAF then lets go of the
/// sender, which destroys this. It also swallows whatever the subscriber answers.
class EventSender final : public InlineActor {
 public:
  EventSender(caf::actor_config& config, Subscriber* subscriber, std::uint64_t bytes)
      : InlineActor(config), subscriber_(subscriber->shared_from_this()), bytes_(bytes) {}
  ~EventSender() override { subscriber_->on_handled(bytes_); }

  static caf::strong_actor_ptr create(caf::actor_system& system, Subscriber& subscriber,
                                      std::uint64_t bytes) {
    caf::actor_config config;
    auto handle = caf::make_actor<EventSender, caf::strong_actor_ptr>(
        system.next_actor_id(), system.node(), &system, config, &subscriber, bytes);
    // If the event is delegated to another node, a living sender would be kept in CAF's registry.
    static_cast<EventSender&>(*handle->get()).terminate(caf::exit_reason::normal);
    return handle;
  }

 private:
  void on_message(caf::strong_actor_ptr sender, caf::message_id id,
                  caf::message /*message*/) override {
    refuse_request(sender, id);
  }

  std::shared_ptr<Subscriber> subscriber_;
  std::uint64_t bytes_;
};

}  // namespace

Subscriber::Subscriber(std::shared_ptr<TopicWaker> waker, SubscribeOptions its_options,
                       caf::strong_actor_ptr actor)
    : options(its_options),
      is_actor(actor != nullptr),
      waker_(std::move(waker)),
      actor_(std::move(actor)) {}

void Subscriber::watch_actor() {
  exit_watch_.emplace(actor_, [weak = weak_from_this()](const caf::error& /*reason*/) {
    if (const auto self = weak.lock()) self->unsubscribe();
  });
}

bool Subscriber::has_room() const noexcept {
  return events_ < options.max_events && bytes_ < options.max_bytes;
}

void Subscriber::offer(const std::shared_ptr<Event>& event) {
  if (!started || ending_ || unsubscribed_) return;
  if (held_.empty() && has_room()) {
    admit(event);
  } else if (options.overflow == Overflow::drop) {
    ++dropped;
  } else {
    ++event->holders;
    held_.push_back(event);
    advance();
  }
}

void Subscriber::admit(const std::shared_ptr<Event>& event) {
  ++events_;
  bytes_ += event->bytes;
  if (is_actor) {
    deliver(actor_, EventSender::create(*actor_->home_system, *this, event->bytes),
            caf::make_message_id(), event->message);
  } else {
    queue_.push_back(event);
    serve_waits();
  }
}

void Subscriber::serve_waits() {
  while (!queue_.empty() && !waits_.empty()) {
    const std::shared_ptr<Event> event = std::move(queue_.front());
    queue_.pop_front();
    --events_;
    bytes_ -= event->bytes;
    EventWait& wait = *waits_.pop_front();
    wait.given = event;
    wait.give(event->message);
  }
}

std::shared_ptr<Event> Subscriber::stop_holding_first() {
  std::shared_ptr<Event> event = std::move(held_.front());
  held_.pop_front();
  if (--event->holders == 0) waker_->wake();
  return event;
}

void Subscriber::advance() {
  if (unsubscribed_) discard();
  serve_waits();
  // This comes before the look at the room, so that an event handled meanwhile is not missed.
  wants_room_ = !held_.empty();
  while (!held_.empty() && has_room()) admit(stop_holding_first());
  if (!ending_) return;
  while (EventWait* wait = waits_.pop_front()) wait->fail(*ending_);
}

void Subscriber::advance_soon() {
  const Ref<Loop> alive = waker_->loop;
  alive->submit([self = shared_from_this()] { self->loop().defer([self] { self->advance(); }); });
}

void Subscriber::on_handled(std::uint64_t bytes) {
  --events_;
  bytes_ -= bytes;
  if (wants_room_.exchange(false)) advance_soon();
}

void Subscriber::put_back(std::shared_ptr<Event> event) {
  ++events_;
  bytes_ += event->bytes;
  const auto place = std::ranges::find_if(
      queue_, [&event](const auto& queued) { return queued->serial > event->serial; });
  queue_.insert(place, std::move(event));
}

void Subscriber::drop_withdrawn() {
  dropped += std::erase_if(held_, [](const auto& event) { return event->withdrawn; });
}

void Subscriber::end(const Error& why) {
  if (unsubscribed_) return advance();
  if (ending_) return;
  while (!held_.empty()) admit(stop_holding_first());
  ending_ = why;
  exit_watch_.reset();
  actor_.reset();
  advance();
}

void Subscriber::unsubscribe() {
  if (!unsubscribed_.exchange(true)) advance_soon();
}

void Subscriber::discard() {
  ending_ = Error(Errc::closed, "the subscription has ended");
  while (!held_.empty()) stop_holding_first();
  std::exchange(queue_, {});
  exit_watch_.reset();
  actor_.reset();
  waker_->wake();
}

}  // namespace ferry::detail
