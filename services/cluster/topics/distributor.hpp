#pragma once

#include <deque>
#include <functional>
#include <unordered_map>
#include <vector>

#include "core/diagnostics/text.hpp"
#include "services/cluster/topics/absent_members.hpp"
#include "services/cluster/topics/messages.hpp"
#include "services/cluster/topics/subscriber.hpp"

namespace ferry::detail {

/// One call of `Topic::subscribe`.
class Subscribing final : public Operation<Subscription>, public ListNode<Subscribing> {
 public:
  Subscribing(Executor& executor, std::shared_ptr<Subscriber> its_subscriber) noexcept
      : Operation(executor), subscriber(std::move(its_subscriber)) {}

  void succeed();
  void fail(const Error& error) noexcept;

  const std::shared_ptr<Subscriber> subscriber;
  std::uint64_t version = 0;  ///< Of the first demand that includes it.
  TimePoint began = Clock::now();

 private:
  [[nodiscard]] std::string waits_for() const override {
    return "the publishers to learn of a subscription to " + in_quotes(subscriber->topic_name);
  }
  void on_cancel() noexcept override { fail(cancel_error("subscribing")); }
  void on_abandon() noexcept override;
  void on_unobserved() noexcept override;
};

/// The subscribing side of a topic on this member. It tells the publishing members what its
/// subscribers ask for, gives each event to all of them, and counts the events that did not come.
/// Calls are for the topic's job, apart from `add`.
class Distributor {
 public:
  /// Whether the directory lists this actor as a publisher.
  using IsListed = std::function<bool(const caf::strong_actor_ptr&)>;

  Distributor(TopicActor& self, TopicWaker& waker, IsListed is_listed)
      : self_(self), waker_(waker), is_listed_(std::move(is_listed)) {}

  /// On the loop's thread. It runs no code of the application's.
  void add(Subscribing& call);

  [[nodiscard]] const Demand& demand() const noexcept { return demand_; }
  [[nodiscard]] bool is_idle() const noexcept { return subscribers_.empty() && added_.empty(); }

  /// Takes in new subscribers and removes those that have ended. True if the demand has changed.
  bool update_demand();

  void on_listed(const caf::strong_actor_ptr& member);
  void on_event(const caf::strong_actor_ptr& member, NumberedEvent numbered);
  void on_position(const caf::strong_actor_ptr& member, const Position& position);
  void on_watch_ended(const TopicActor::Arrival& arrival);

  /// Some message could not be sent.
  void repeat_answers();

  /// Sends demands and acknowledgements.
  void advance();

  /// Ends the calls of `subscribe` whose demand every publisher follows. The directory has shown
  /// `listed_version`, so publishers that are not known yet will find that one. A call fails if
  /// that takes the directory longer than `patience`.
  void start_subscribers(std::uint64_t listed_version, Nanoseconds patience);

  void end(const Error& why);

 private:
  /// How far a publisher's events have been delivered or counted.
  struct Progress {
    std::uint64_t expected = 0;
    /// The events from before the first contact, until the publisher's age shows who missed them.
    std::uint64_t earlier = 0;
    bool has_left = false;  ///< Its last position has come.
  };

  /// A publishing member.
  struct Source : TopicPeer, Progress {
    bool has_begun = false;
    bool was_listed = false;
    std::uint64_t acknowledged = 0;
    bool needs_acknowledgement = false;
    std::uint64_t version_sent = 0;
    std::uint64_t version_followed = 0;
    std::deque<std::shared_ptr<Event>> held;
  };

  Source& source_of(const caf::strong_actor_ptr& member);
  Source& hear(const caf::strong_actor_ptr& member, std::uint64_t start, std::uint64_t next);
  void count_earlier(Source& source, Nanoseconds age);
  void acknowledge_to(Source& source);
  bool keep_informed(Source& source);

  TopicActor& self_;
  TopicWaker& waker_;
  IsListed is_listed_;

  Demand demand_;
  List<Subscribing> added_;
  List<Subscribing> starting_;
  std::vector<std::shared_ptr<Subscriber>> subscribers_;
  std::unordered_map<const caf::actor_control_block*, Source> sources_;
  AbsentMembers<Progress> absent_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace ferry::detail
