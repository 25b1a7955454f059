#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "ferry/topic.hpp"
#include "services/cluster/topics/actor.hpp"

namespace ferry::detail {

/// An event that has reached this member. All its subscribers share it.
struct Event {
  caf::message message;
  std::uint64_t bytes = 0;
  std::uint64_t number = 0;  ///< Its publisher's.
  std::uint64_t serial = 0;  ///< The order of arrival, across publishers.
  std::size_t holders = 0;   ///< The holding subscribers that have had no room for it yet.
  bool withdrawn = false;    ///< It may wait for them no longer.
};

/// One subscription: its queue, its bounds and its counts. Unless they say otherwise, calls are for
/// the loop's thread, where the application's code may run.
class Subscriber : public std::enable_shared_from_this<Subscriber> {
 public:
  /// Any thread. `actor` is null for a task.
  Subscriber(std::shared_ptr<TopicWaker> waker, SubscribeOptions its_options,
             caf::strong_actor_ptr actor);

  std::string topic_name;  ///< For dumps. It is set before any other thread has the subscriber.

  [[nodiscard]] Loop& loop() const noexcept { return *waker_->loop; }
  [[nodiscard]] bool has_ended() const noexcept { return ending_.has_value(); }

  /// From now on, the actor's exit ends the subscription.
  void watch_actor();

  /// Takes the event, drops it, or adds itself to its holders.
  void offer(const std::shared_ptr<Event>& event);
  void drop_withdrawn();

  /// Ends it. The events that have arrived can still be taken.
  void end(const Error& why);

  /// Any thread. Ends it, and discards the events.
  void unsubscribe();

  /// These two run no code of the application's. Call `advance` or `advance_soon` afterwards.
  void add_wait(EventWait& wait) noexcept { waits_.push_back(wait); }
  void put_back(std::shared_ptr<Event> event);

  /// Moves events on as far as there are waits and room.
  void advance();
  /// Any thread.
  void advance_soon();

  /// Any thread. The actor has handled an event of this size.
  void on_handled(std::uint64_t bytes);

  const SubscribeOptions options;
  const bool is_actor;
  bool started = false;  ///< Whether its `subscribe` is done. It gets nothing before.
  TimePoint started_at;
  std::atomic<std::uint64_t> dropped{0};
  std::atomic<std::uint64_t> interruptions{0};

 private:
  [[nodiscard]] bool has_room() const noexcept;
  void admit(const std::shared_ptr<Event>& event);
  std::shared_ptr<Event> stop_holding_first();
  void serve_waits();
  void discard();

  const std::shared_ptr<TopicWaker> waker_;
  caf::strong_actor_ptr actor_;
  std::optional<ExitWatch> exit_watch_;
  std::optional<Error> ending_;
  std::atomic<bool> unsubscribed_{false};

  std::deque<std::shared_ptr<Event>> held_;  ///< Bounded by the publishers' windows.
  std::deque<std::shared_ptr<Event>> queue_;
  List<EventWait> waits_;

  /// What is in `queue_`, or in the actor's mailbox.
  std::atomic<std::uint64_t> events_{0};
  std::atomic<std::uint64_t> bytes_{0};
  std::atomic<bool> wants_room_{false};
};

}  // namespace ferry::detail
