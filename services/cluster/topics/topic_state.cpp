#include "services/cluster/topics/topic_state.hpp"

#include "core/diagnostics/text.hpp"
#include "services/cluster/topics/topic_table.hpp"
#include "services/remote/node.hpp"

namespace ferry::detail {
namespace {

caf::strong_actor_ptr make_topic_actor(caf::actor_system& system, TopicWaker& waker) {
  caf::actor_config config;
  return caf::make_actor<TopicActor, caf::strong_actor_ptr>(system.next_actor_id(), system.node(),
                                                            &system, config, &waker);
}

}  // namespace

TopicState::TopicState(std::shared_ptr<TopicTable> table, caf::actor_system& system,
                       std::string its_name)
    : name(std::move(its_name)),
      waker(std::make_shared<TopicWaker>(table->cluster().loop(), static_cast<Job&>(*this))),
      quota(table->cluster().worker().context().settings()),
      table_(std::move(table)),
      cluster_(table_->cluster().shared_from_this()),
      actor_(make_topic_actor(system, *waker)),
      keys_(*cluster_, name),
      publisher_(
          actor(), *waker, quota,
          [this](const auto& member) { return keys_.find(Role::subscriber, member).has_value(); }),
      distributor_(actor(), *waker, [this](const auto& member) {
        return keys_.find(Role::publisher, member).has_value();
      }) {}

TopicActor& TopicState::actor() const noexcept { return static_cast<TopicActor&>(*actor_->get()); }

void TopicState::publish(caf::message message, std::uint64_t bytes, Pending<void>& done) {
  if (!ending_ && !is_leaving_) {
    if (!publisher_.has_begun()) greet_subscribers();
    return publisher_.add(std::move(message), bytes, done);
  }
  quota.give_back(bytes);
  loop().defer([unsent = std::move(message)] {});
  done.finish(ending_ ? *ending_ : cluster_->ended_error());
}

// This does not wait for the job, because a worker that stops finishes only the dials it has begun.
void TopicState::greet_subscribers() {
  for (const auto& listing : keys_.list(Role::subscriber)) {
    if (const auto member = cluster_->node().actor_at(listing.node, listing.actor))
      publisher_.greet(member, listing.demand);
  }
}

void TopicState::subscribe(Subscribing& call) {
  ending_ ? call.fail(*ending_) : distributor_.add(call);
}

void TopicState::on_keys_changed() {
  keys_changed_ = true;
  waker->wake();
}

bool TopicState::prepare_to_leave() {
  if (!std::exchange(is_leaving_, true)) waker->wake();
  return publisher_.has_left();
}

void TopicState::run() noexcept {
  const auto alive = shared_from_this();
  if (!std::exchange(exposed_, true)) cluster_->node().expose(actor_);
  update_keys();
  if (keys_changed_) read_keys();
  for (TopicActor::Arrival& arrival : actor().take_arrivals()) handle(arrival);
  if (repeat_at_ && Clock::now() >= *repeat_at_) {
    repeat_at_.reset();
    publisher_.repeat_positions();
    distributor_.repeat_answers();
  }
  if (repeat_at_) waker->wake_at(*repeat_at_);
  if (may_publish()) publisher_.send_events();
  publisher_.advance();
  if (is_leaving_ && (knows_subscribers_ || !first_publish_))
    publisher_.leave(cluster_->ended_error());
  if (publisher_.has_left()) cluster_->review_leave();
  distributor_.advance();
  distributor_.start_subscribers(listed_version_, cluster_->options().timeout.get());
  if (quota.is_unused()) refusal_logged = false;
  end_if_unused();
}

void TopicState::update_keys() {
  if (distributor_.update_demand()) {
    const Demand& demand = distributor_.demand();
    demand.is_none() ? keys_.drop(Role::subscriber)
                     : keys_.hold(Role::subscriber, actor_->id(), demand);
  }
  if (!first_publish_ && publisher_.has_unsent()) {
    first_publish_ = Clock::now();
    keys_.hold(Role::publisher, actor_->id());
    keys_changed_ = true;
  }
}

void TopicState::read_keys() {
  keys_changed_ = false;
  Node& node = cluster_->node();
  if (first_publish_) {
    publisher_.forget_unlisted();
    for (const auto& listing : keys_.list(Role::subscriber)) {
      if (const auto member = node.actor_at(listing.node, listing.actor))
        publisher_.on_listed(member, listing.demand);
    }
    knows_subscribers_ = knows_subscribers_ || keys_.find(Role::publisher, actor_).has_value();
  }
  if (distributor_.demand().is_none()) return;
  for (const auto& listing : keys_.list(Role::publisher)) {
    if (const auto member = node.actor_at(listing.node, listing.actor))
      distributor_.on_listed(member);
  }
  if (const auto own = keys_.find(Role::subscriber, actor_)) listed_version_ = own->demand.version;
}

// While the directory is away, the first publish goes by what this member last heard from it.
bool TopicState::may_publish() {
  constexpr std::chrono::milliseconds look_interval{50};
  if (knows_subscribers_ || !first_publish_) return knows_subscribers_;
  const TimePoint now = Clock::now();
  knows_subscribers_ =
      cluster_->is_directory_away() || now - *first_publish_ >= cluster_->options().lease.get();
  if (!knows_subscribers_) waker->wake_at(now + look_interval);
  return knows_subscribers_;
}

void TopicState::handle(TopicActor::Arrival& arrival) {
  if (arrival.watch_serial != 0) {
    publisher_.on_watch_ended(arrival);
    return distributor_.on_watch_ended(arrival);
  }
  if (arrival.message.match_elements<caf::error>())
    return on_bounce(from_caf_error(arrival.message.get_as<caf::error>(0)));
  if (!arrival.sender) return;
  TopicMessage message = read_topic_message(arrival.message);
  if (auto* event = std::get_if<NumberedEvent>(&message)) {
    distributor_.on_event(arrival.sender, std::move(*event));
  } else if (const auto* acknowledgement = std::get_if<Acknowledgement>(&message)) {
    publisher_.on_acknowledgement(arrival.sender, *acknowledgement);
  } else if (const auto* position = std::get_if<Position>(&message)) {
    distributor_.on_position(arrival.sender, *position);
  } else if (const auto* demand = std::get_if<Demand>(&message)) {
    publisher_.on_demand(arrival.sender, *demand);
  }
}

// The error does not say which message it is about, so every peer is told the state again. The
// pause is for a full queue, which would refuse that too.
void TopicState::on_bounce(const Error& error) {
  constexpr std::chrono::milliseconds pause{2};
  if (!repeat_at_) repeat_at_ = Clock::now() + pause;
  if (error.code() != Errc::wrong_type && error.code() != Errc::truncated) return;
  if (std::exchange(last_bounce_, error.message()) == error.message()) return;
  loop().log().warn("a member misses an event of the topic {}: {}", in_quotes(name),
                    printable(error.message()));
}

// The delay spares the directory when a program opens the topic anew for each event. The
// long one is for a member that may return, and can learn only from this object what it has missed.
void TopicState::end_if_unused() {
  constexpr std::chrono::seconds short_delay{2};
  constexpr std::chrono::seconds long_delay{600};
  if (handles > 0 || !distributor_.is_idle() || !publisher_.is_idle()) return unused_since_.reset();
  if (!unused_since_) unused_since_ = Clock::now();
  const auto delay = publisher_.has_absent_members() ? long_delay : short_delay;
  if (Clock::now() - *unused_since_ < delay) return waker->wake_at(*unused_since_ + delay);
  if (!table_->remove_if_unused(*this)) return;
  if (first_publish_) keys_.drop(Role::publisher);
  if (is_leaving_) cluster_->review_leave();
  end({Errc::closed, "the topic is no longer used"});
}

void TopicState::end(const Error& why) {
  if (ending_) return;
  ending_ = why;
  const bool is_orderly = !loop().closed() && (!cluster_->has_ended() || cluster_->is_departing());
  if (is_orderly) {
    if (knows_subscribers_) publisher_.send_events();
    publisher_.advance();
    publisher_.leave(why);
    // This member's own subscribers get those last messages too.
    for (TopicActor::Arrival& arrival : actor().take_arrivals()) handle(arrival);
  }
  waker->stop();
  Job::unlink();
  publisher_.end(why);
  distributor_.end(why);
  actor().close(is_orderly ? caf::exit_reason::user_shutdown
                           : caf::exit_reason::remote_link_unreachable);
  actor_.reset();
}

}  // namespace ferry::detail
