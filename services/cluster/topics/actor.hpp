#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "actors/caf/compat.hpp"
#include "core/runtime/waits.hpp"
#include "services/remote/quiet_sender.hpp"

// How one topic on this member talks to the same topic on others.

namespace ferry::detail {

/// Schedules the job that does a topic's work. The job runs from the ready queue, because sending
/// or dropping an event runs the application's code. This object outlives the topic, and then
/// schedules nothing.
class TopicWaker : public std::enable_shared_from_this<TopicWaker> {
 public:
  TopicWaker(Loop& its_loop, Job& job) noexcept : loop(its_loop), job_(&job) {}

  /// Any thread.
  void wake();

  /// These are for the loop's thread. A time is forgotten once the job has run for an earlier one.
  void wake_at(TimePoint when);
  void stop() noexcept;

  const Ref<Loop> loop;

 private:
  Job* job_;
  Alarm alarm_{[this] { wake(); }};
};

/// The topic's actor on one member, which may be this one.
struct TopicPeer {
  /// One failure can be a broken connection, which the next message replaces.
  [[nodiscard]] bool is_reachable() const noexcept { return failures < 2; }

  /// Call it for each message from the peer.
  void on_heard() noexcept { failures = 0; }

  /// The connection was lost, or could not be made.
  void on_failure();

  caf::strong_actor_ptr actor;
  std::unique_ptr<ExitWatch> watch;
  std::uint64_t watch_serial = 0;
  unsigned failures = 0;  ///< In a row.
  TimePoint next_try;
};

/// Has the identity under which a topic sends, and queues what comes for it. Each topic has its
/// own, and so its own lane and window on every connection. Calls are for the loop's thread.
class TopicActor final : public InlineActor, public QuietSender {
 public:
  /// A message, or the end of the watch with this serial number.
  struct Arrival {
    caf::strong_actor_ptr sender;
    caf::message message;
    std::uint64_t watch_serial = 0;
    bool connection_lost = false;  ///< Otherwise the watched actor has exited.
  };

  TopicActor(caf::actor_config& config, TopicWaker* waker)
      : InlineActor(config), waker_(waker->shared_from_this()) {}

  /// Has the peer's exit or the loss of its connection reported, once.
  void watch(TopicPeer& peer);

  /// Watches the peer too.
  void send(TopicPeer& peer, caf::message message);

  std::deque<Arrival> take_arrivals() noexcept { return std::exchange(arrivals_, {}); }

  /// Peers learn of it after the last message.
  void close(caf::error reason);

 private:
  void on_message(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) override;
  void add(Arrival arrival);

  const std::shared_ptr<TopicWaker> waker_;
  std::deque<Arrival> arrivals_;
  std::uint64_t last_watch_serial_ = 0;
};

/// Fails a request that was sent to one of a topic's actors, and ignores any other message.
void refuse_request(const caf::strong_actor_ptr& sender, caf::message_id id);

}  // namespace ferry::detail
