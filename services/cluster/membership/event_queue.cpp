#include "services/cluster/membership/event_queue.hpp"

#include "actors/worker/state.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_events_in_mailbox = 64;

}  // namespace

class EventQueue::Next final : public Pending<MemberEvent> {
 public:
  Next(Executor& executor, std::shared_ptr<EventQueue> queue)
      : Pending(executor, "the wait for a member event"), queue_(std::move(queue)) {}

 private:
  void on_unobserved() noexcept override {
    if (!outcome()) return;
    queue_->events_.push_front(std::move(*outcome()));
    queue_->hand_out();
  }

  std::shared_ptr<EventQueue> queue_;
};

EventQueue::EventQueue(std::shared_ptr<WorkerState> worker, const std::vector<MemberInfo>& members)
    : worker_(std::move(worker)) {
  add_joins(members);
}

Future<MemberEvent> EventQueue::next() {
  const auto begin = [this](Next& reader) {
    readers_.push_back(reader);
    // The reader may hold the last reference, and its owner may free it once it is done.
    shared_from_this()->hand_out();
  };
  return launch<Next>(worker_->loop(), begin, shared_from_this());
}

void EventQueue::send_to(const caf::actor& observer) {
  if (closed_) return;
  observer_ = caf::actor_cast<caf::strong_actor_ptr>(observer);
  observer_exit_.emplace(
      worker_->loop(), observer_,
      [self = shared_from_this()](const caf::error&) { self->forget_observer(); });
  hand_out();
}

void EventQueue::push(MemberEvent event) {
  events_.push_back(std::move(event));
  hand_out();
}

void EventQueue::overflow(const std::vector<MemberInfo>& members) {
  events_.assign(1, {MemberEvent::Kind::overflow, {}});
  add_joins(members);
}

void EventQueue::close(const Error& why) {
  closed_ = why;
  while (observer_ && !events_.empty()) send_next();
  hand_out();
  forget_observer();
}

void EventQueue::add_joins(const std::vector<MemberInfo>& members) {
  for (const MemberInfo& member : members) events_.push_back({MemberEvent::Kind::joined, member});
}

void EventQueue::hand_out() {
  while (observer_ && !events_.empty() && unhandled_ < most_events_in_mailbox) send_next();
  while (!readers_.empty() && !events_.empty()) {
    MemberEvent event = std::move(events_.front());
    events_.pop_front();
    readers_.front()->finish(std::move(event));
  }
  if (closed_) finish_all<MemberEvent>(readers_, *closed_);
}

// Each event goes as a request, because only an answer shows that it has left the mailbox.
void EventQueue::send_next() {
  ++unhandled_;
  auto handled = request(Access::make<Worker>(worker_), observer_,
                         caf::make_message(std::move(events_.front())), SourceLine::here());
  events_.pop_front();
  const auto go_on = [weak = weak_from_this()](const Result<caf::message>& /*answer*/) {
    const auto self = weak.lock();
    if (!self) return;
    --self->unhandled_;
    self->hand_out();
  };
  std::move(handled).then(go_on).detach();
}

void EventQueue::forget_observer() {
  observer_exit_.reset();
  worker_->drop_later(std::exchange(observer_, nullptr));
}

}  // namespace ferry::detail
