#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "ferry/cluster.hpp"

// Publishing and subscribing across a cluster. docs/topics.md is the guide. Every call works from
// any thread, and the futures belong to the cluster's worker.

namespace ferry {

/// What happens to an event that a subscriber has no room for.
enum class Overflow : std::uint8_t {
  hold,  ///< It waits for room, and so does the future of its `publish`.
  drop,  ///< This subscriber misses it, and counts it.
};

struct SubscribeOptions {
  Overflow overflow = Overflow::hold;

  /// A subscriber has room while the events that it has not taken, or for an actor not handled, are
  /// below both bounds. So an event larger than `max_bytes` still gets through. Neither may be 0.
  std::size_t max_events = 1024;
  std::size_t max_bytes = std::size_t{16} << 20;
};

namespace detail {

class Subscriber;
class TopicState;
struct Event;

/// One call of `Subscription::next`, apart from the type that it asks for.
class EventWait : public ListNode<EventWait> {
 public:
  virtual void give(const caf::message& message) noexcept = 0;
  virtual void fail(const Error& error) noexcept = 0;

  std::shared_ptr<Subscriber> subscriber;
  std::shared_ptr<Event> given;

 protected:
  ~EventWait() = default;

  static Executor& executor_of(const std::shared_ptr<Subscriber>& subscriber) noexcept;
  static Error unexpected(const caf::message& message);
  [[nodiscard]] std::string awaited() const;
  void begin(OperationBase& operation);
  void put_back() noexcept;
};

template <class T>
class NextEvent final : public Operation<T>, public EventWait {
 public:
  static Future<T> from(const std::shared_ptr<Subscriber>& source) {
    auto* next = new NextEvent(executor_of(source));
    next->subscriber = source;
    next->begin(*next);
    return future_of<T, Error>(*next);
  }

 private:
  using Operation<T>::Operation;

  [[nodiscard]] std::string waits_for() const override { return awaited(); }

  void give(const caf::message& message) noexcept override {
    this->store(guarded("copying an event", [&]() -> Result<T> {
      if constexpr (std::is_same_v<T, caf::message>) {
        return message;
      } else {
        if (!message.match_elements<T>()) return unexpected(message);
        return message.get_as<T>(0);
      }
    }));
    this->mark_done(true);
  }

  void fail(const Error& error) noexcept override {
    unlink();
    this->complete(error);
  }

  void on_cancel() noexcept override { fail(this->cancel_error("the wait for an event")); }
  void on_abandon() noexcept override { on_cancel(); }
  void on_unobserved() noexcept override { put_back(); }
};

}  // namespace detail

/// A task's subscription ends with this handle. An actor's lasts until the actor exits.
class Subscription {
 public:
  Subscription(Subscription&&) noexcept = default;
  Subscription& operator=(Subscription&&) noexcept = default;
  ~Subscription() = default;

  /// Takes the next event. Unless `T` is `caf::message`, an event that is not one `T` is taken too,
  /// and gives `wrong_type`. Cancelling or dropping the future loses no event. After a leave, it
  /// gives the events that had arrived and then `closed`. It is not for an actor's subscription.
  template <class T = caf::message>
  Future<T> next() const {
    return detail::NextEvent<T>::from(subscriber_);
  }

  /// How many events it has missed: for lack of room, with a connection, or because this node could
  /// not read them.
  [[nodiscard]] std::uint64_t dropped() const noexcept;

  /// How many times the connection to a publishing member was lost. If that member is never reached
  /// again, `dropped` cannot count its last events.
  [[nodiscard]] std::uint64_t interruptions() const noexcept;

  /// Ends it, and discards the events that are not yet taken or in the actor's mailbox.
  void unsubscribe() const;

 private:
  friend detail::Access;
  explicit Subscription(std::shared_ptr<detail::Subscriber> subscriber) noexcept
      : subscriber_(std::move(subscriber)) {}

  std::shared_ptr<detail::Subscriber> subscriber_;
};

/// One member's handle to a topic. It does not keep the member in the cluster.
class Topic {
 public:
  /// A name has 1 to 255 bytes. Opening a topic sends nothing.
  static Result<Topic> open(const Cluster& cluster, std::string_view name);

  Topic(Topic&&) noexcept = default;
  Topic& operator=(Topic&&) noexcept = default;
  ~Topic() = default;
  [[nodiscard]] Topic clone() const { return Topic(state_); }

  /// The event is a CAF message of `args`. Done when every holding subscriber has had room for it.
  /// Cancelling or dropping the future ends only the wait: the event is still published. It is
  /// `queue_full`, and not published, if too many earlier events are unfinished.
  template <class... Args>
  Future<void> publish(Args&&... args) const {
    if constexpr (sizeof...(Args) == 1 &&
                  (std::is_same_v<std::remove_cvref_t<Args>, caf::message> && ...)) {
      return publish_message(std::forward<Args>(args)...);
    } else {
      return publish_message(caf::make_message(std::forward<Args>(args)...));
    }
  }

  /// The subscriber gets every event whose `publish` begins, on any member, after this is done.
  Future<Subscription> subscribe(SubscribeOptions options = {}) const;

  /// The same for an actor of this node, which gets the events as plain messages. Dropping the
  /// future does not cancel it.
  template <class Handle>
    requires(!std::is_same_v<Handle, SubscribeOptions>)
  Future<Subscription> subscribe(const Handle& actor, SubscribeOptions options = {}) const {
    return subscribe_actor(caf::actor_cast<caf::strong_actor_ptr>(actor), options);
  }

 private:
  explicit Topic(std::shared_ptr<detail::TopicState> state) noexcept : state_(std::move(state)) {}

  Future<void> publish_message(caf::message message) const;
  Future<Subscription> subscribe_actor(caf::strong_actor_ptr actor, SubscribeOptions options) const;

  std::shared_ptr<detail::TopicState> state_;
};

}  // namespace ferry
