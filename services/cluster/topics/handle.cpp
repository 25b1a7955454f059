// `Topic` and `Subscription`.

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "services/cluster/topics/topic_table.hpp"

namespace ferry {
namespace detail {
namespace {

constexpr std::size_t most_topic_name_bytes = 255;

/// A publish that has failed at once. If nobody takes the error, it is logged, but only the first
/// of a run: a publisher that ignores its futures could fill the log.
class RefusedPublish final : public Operation<void> {
 public:
  RefusedPublish(std::shared_ptr<TopicState> topic, const Error& error)
      : Operation(topic->loop()), topic_(std::move(topic)) {
    complete(error.within("cannot publish to " + in_quotes(topic_->name)));
  }

 private:
  void on_unobserved() noexcept override {
    if (!topic_->refusal_logged.exchange(true))
      report_unobserved(executor(), outcome().error(), "a publish");
  }

  std::shared_ptr<TopicState> topic_;
};

Future<Subscription> begin_subscribing(const std::shared_ptr<TopicState>& handle,
                                       const SubscribeOptions& options,
                                       caf::strong_actor_ptr actor) {
  TopicState& topic = live(handle, "Topic");
  if (options.max_events == 0 || options.max_bytes == 0) {
    return ready_future<Subscription>(
        topic.loop(),
        Error(Errc::invalid_argument, "a subscriber's max_events and max_bytes must not be 0"));
  }
  auto subscriber = std::make_shared<Subscriber>(topic.waker, options, std::move(actor));
  subscriber->topic_name = topic.name;
  return launch<Subscribing>(
      topic.loop(), [handle](Subscribing& call) { handle->subscribe(call); },
      std::move(subscriber));
}

}  // namespace

Executor& EventWait::executor_of(const std::shared_ptr<Subscriber>& subscriber) noexcept {
  return live(subscriber, "Subscription").loop();
}

Error EventWait::unexpected(const caf::message& message) {
  return make_error(Errc::wrong_type, "the event is {}", in_quotes(caf::to_string(message)));
}

std::string EventWait::awaited() const {
  return "an event of the topic " + in_quotes(subscriber->topic_name);
}

void EventWait::begin(OperationBase& operation) {
  operation.start([this, is_direct = operation.executor().can_call()] {
    // Another thread may free this wait as soon as it is done.
    const std::shared_ptr<Subscriber> source = subscriber;
    if (source->is_actor)
      return fail({Errc::invalid_argument, "the events of this subscription go to its actor"});
    source->add_wait(*this);
    is_direct ? source->advance() : source->advance_soon();
  });
}

void EventWait::put_back() noexcept {
  if (!given) return;
  subscriber->put_back(std::move(given));
  subscriber->advance_soon();
}

}  // namespace detail

std::uint64_t Subscription::dropped() const noexcept {
  return detail::live(subscriber_, "Subscription").dropped;
}

std::uint64_t Subscription::interruptions() const noexcept {
  return detail::live(subscriber_, "Subscription").interruptions;
}

void Subscription::unsubscribe() const { detail::live(subscriber_, "Subscription").unsubscribe(); }

Result<Topic> Topic::open(const Cluster& cluster, std::string_view name) {
  auto& state = detail::live(detail::Access::state(cluster), "Cluster");
  if (name.empty() || name.size() > detail::most_topic_name_bytes) {
    return detail::make_error(Errc::invalid_argument, "a topic's name has 1 to {} bytes, not {}",
                              detail::most_topic_name_bytes, name.size());
  }
  if (state.loop().inherited()) return detail::inherited_error();
  if (state.has_ended()) return state.ended_error();
  FERRY_TRY(auto topic, state.service_state<detail::TopicTable>()->open(name));
  return Topic(std::move(topic));
}

Future<void> Topic::publish_message(caf::message message) const {
  detail::TopicState& topic = detail::live(state_, "Topic");
  const auto refuse = [&topic](const Error& error) {
    return detail::future_of<void, Error>(
        *new detail::RefusedPublish(topic.shared_from_this(), error));
  };
  const Result<std::uint64_t> bytes = topic.table().measure(message);
  if (!bytes) return refuse(bytes.error());
  if (const Result<void> taken = topic.quota.take(*bytes); !taken) return refuse(taken.error());
  auto begin = [handle = state_, message = std::move(message),
                size = *bytes](detail::Pending<void>& done) mutable {
    handle->publish(std::move(message), size, done);
  };
  return detail::launch<detail::Pending<void>>(topic.loop(), std::move(begin),
                                               "the wait for the subscribers to have room");
}

Future<Subscription> Topic::subscribe(SubscribeOptions options) const {
  return detail::begin_subscribing(state_, options, nullptr);
}

Future<Subscription> Topic::subscribe_actor(caf::strong_actor_ptr actor,
                                            SubscribeOptions options) const {
  const detail::TopicState& topic = detail::live(state_, "Topic");
  if (actor && actor->node() == topic.table().cluster().self().node)
    return detail::begin_subscribing(state_, options, std::move(actor));
  return detail::ready_future<Subscription>(
      topic.loop(),
      Error(Errc::invalid_argument, actor ? "an actor of another node must subscribe on that node"
                                          : "cannot subscribe a null actor"));
}

}  // namespace ferry
