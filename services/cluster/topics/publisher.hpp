#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <unordered_map>

#include "core/config/settings.hpp"
#include "core/runtime/pending.hpp"
#include "services/cluster/topics/absent_members.hpp"
#include "services/cluster/topics/actor.hpp"
#include "services/cluster/topics/messages.hpp"

namespace ferry::detail {

/// Counts a topic's events from `publish` until they are finished, against the limits. Any thread.
class PublishQuota {
 public:
  explicit PublishQuota(const Settings& settings) noexcept
      : most_bytes(settings.send_queue_bytes), most_events_(settings.send_queue_length) {}

  /// The event that crosses a limit is still accepted.
  Result<void> take(std::uint64_t bytes);
  void give_back(std::uint64_t bytes) noexcept;
  [[nodiscard]] bool is_unused() const noexcept { return events_ == 0; }

  const std::uint64_t most_bytes;

 private:
  const std::uint64_t most_events_;
  std::atomic<std::uint64_t> events_{0};
  std::atomic<std::uint64_t> bytes_{0};
};

/// The publishing side of a topic on this member. It sends each event once to each subscribing
/// member, within that member's window. At a full window, the event waits if the member holds, and
/// otherwise skips that member. Calls are for the topic's job, apart from `add`.
class Publisher {
 public:
  /// Whether the directory lists this actor as a subscriber.
  using IsListed = std::function<bool(const caf::strong_actor_ptr&)>;

  Publisher(TopicActor& self, TopicWaker& waker, PublishQuota& quota, IsListed is_listed)
      : self_(self), waker_(waker), quota_(quota), is_listed_(std::move(is_listed)) {}

  /// On the loop's thread, for an event that has its quota. It runs no code of the application's.
  void add(caf::message message, std::uint64_t bytes, Pending<void>& done);

  [[nodiscard]] bool has_begun() const noexcept { return began_.has_value(); }

  /// Sends a listed member the position, which dials it. It may be called like `add`.
  void greet(const caf::strong_actor_ptr& member, const Demand& demand) {
    send_position(follow(member, demand));
  }

  [[nodiscard]] bool has_unsent() const noexcept { return next_ < first_ + events_.size(); }

  /// Whether every reachable member has acknowledged everything.
  [[nodiscard]] bool is_idle() const;

  /// Whether some member that cannot be reached may yet have to be told what it has missed.
  [[nodiscard]] bool has_absent_members() const;

  void on_listed(const caf::strong_actor_ptr& member, const Demand& demand);
  void on_demand(const caf::strong_actor_ptr& member, const Demand& demand);
  void on_acknowledgement(const caf::strong_actor_ptr& member, const Acknowledgement& answer);
  void on_watch_ended(const TopicActor::Arrival& arrival);

  /// Some message could not be sent, or not be read by its receiver.
  void repeat_positions();

  /// Forgets the members that are no longer listed, and that it is not in touch with.
  void forget_unlisted();

  /// Sends events until a holding member's window is full.
  void send_events();

  /// Tells members of gaps, and finishes the events that no member holds.
  void advance();

  /// Fails the unfinished events, and sends each member the last position, by which it counts those
  /// that were not sent to it as dropped. No event may be added afterwards.
  void leave(const Error& why);

  /// Whether every reachable member has answered the last position.
  [[nodiscard]] bool has_left() const;

  /// Fails the unfinished events.
  void end(const Error& why);

 private:
  struct Unfinished {
    Unfinished(caf::message its_message, std::uint64_t its_bytes)
        : message(std::move(its_message)), bytes(its_bytes) {}

    caf::message message;  ///< Until it is sent.
    std::uint64_t bytes;
    List<Pending<void>> waits;
  };

  struct Sent {
    std::uint64_t number;
    std::uint64_t bytes;
  };

  /// A subscribing member.
  struct Target : TopicPeer {
    Demand demand;
    std::uint64_t start = 0;
    std::uint64_t settled = 0;  ///< Events before this are acknowledged, or given up.
    std::uint64_t told = 0;     ///< It has been sent the events before this, or told of the gap.
    bool needs_position = true;
    bool knows_of_leave = false;
    std::deque<Sent> in_flight;
    std::uint64_t bytes_in_flight = 0;
  };

  struct Absence {
    std::uint64_t start;
    std::uint64_t version;  ///< Of its demand. Another one may be for other subscribers.
  };

  void remember(const Target& target);
  Target& follow(const caf::strong_actor_ptr& member, const Demand& demand);
  [[nodiscard]] bool has_room(const Target& target) const noexcept;
  static bool holds(const Target& target) noexcept;
  static void settle(Target& target, std::uint64_t next);
  void send_next();
  void send_position(Target& target);
  bool keep_informed(Target& target);
  void finish_first(const Result<void>& outcome);

  TopicActor& self_;
  TopicWaker& waker_;
  PublishQuota& quota_;
  IsListed is_listed_;

  std::deque<Unfinished> events_;
  std::uint64_t first_ = 0;  ///< The number of the first of `events_`.
  std::uint64_t next_ = 0;   ///< The number of the next to send.
  std::unordered_map<const caf::actor_control_block*, Target> targets_;
  AbsentMembers<Absence> absent_;
  std::optional<TimePoint> began_;
  bool leaves_ = false;
};

}  // namespace ferry::detail
