#pragma once

#include <map>
#include <unordered_set>

#include "actors/endpoint/active/actor_lanes.hpp"

namespace ferry::detail {

class Outgoing;

/// Decides which of one peer's active messages goes to its handler next. It runs from the loop's
/// ready queue. Messages that may not start yet stay in the mailbox, where they use up the peer's
/// credit and so apply backpressure.
class Dispatcher final : public Job {
 public:
  Dispatcher(EndpointState& endpoint, WorkerState& worker, SessionHost& host,
             bool has_share) noexcept;

  /// Called by the mailbox for each message that has a handler.
  void enqueue(Arrival& arrival) noexcept;

  /// Called by a `Fetch` whose payload has arrived.
  void on_fetched(HandlerLane& lane) noexcept;

  /// Schedules another pass if a message is blocked. Call it when a limit may have room again.
  void retry() noexcept;

  void on_task_started(const HandlerLimits::Payload& payload);
  void on_task_ended(const HandlerLimits::Payload& payload) noexcept;

  /// Report a reply that could not be sent at once: when it is queued, and when it has left.
  void on_reply_queued(std::uint64_t size) noexcept { limits_.on_reply_queued(size); }
  void on_reply_left(std::uint64_t size) noexcept;

  /// Report the start and the end of each call made by one of this peer's handlers.
  void on_nested_call_started() noexcept;
  void on_nested_call_ended() noexcept { --nested_calls_; }

  /// Report the start and the end of each flush of this connection made by one of those handlers.
  void on_flush_started(Outgoing& flush);
  void on_flush_ended(Outgoing& flush) noexcept { flushes_.erase(&flush); }

  void on_connection_ended() noexcept { limits_.close(); }
  /// Unregisters from the worker's budgets and timers. Call it before the worker releases the
  /// endpoint, because another thread may then destroy the endpoint.
  void stop_waiting() noexcept;

  [[nodiscard]] const HandlerLimits& limits() const noexcept { return limits_; }

  /// For a dump. Which limit keeps further handlers from starting, if one does.
  [[nodiscard]] std::string_view note_on_limit() const noexcept { return note_on_limit_; }

  [[nodiscard]] CancellableCalls& cancellable_calls() noexcept { return runner_.cancellable(); }

  /// Any thread.
  [[nodiscard]] bool has_spare_handle() const noexcept { return runner_.has_spare_handle(); }

 private:
  using Payload = HandlerLimits::Payload;
  using Lane = HandlerLane;
  using Step = Lane::Step;

  void run() noexcept override;
  bool hand_express(Parcel& parcel) noexcept;
  void serve_queues() noexcept;
  bool serve(LaneId::Kind kind) noexcept;
  Step step_among_depths(LaneId::Kind kind) noexcept;
  Step step(Lane& lane) noexcept;
  Step step_unordered(Lane& lane) noexcept;
  Step start(Lane& lane, Arrival& arrival) noexcept;
  bool break_cycle(Lane& lane) noexcept;
  void report_to_peer() noexcept;
  void tidy() noexcept;

  [[nodiscard]] bool may_pass(Lane& lane) const noexcept;
  [[nodiscard]] std::optional<Payload> find_room(const Lane& lane, const Arrival& arrival,
                                                 const HandlerTable::Entry& entry) const noexcept;
  void fetch_ahead(Lane& lane) noexcept;
  void refuse(Arrival& arrival, const Error& reason) noexcept;

  EndpointState& endpoint_;
  Mailbox& mailbox_;
  HandlerLimits limits_;
  HandlerRunner runner_;
  Fetcher fetcher_;
  ActorLanes actors_;
  std::map<LaneId, Lane> lanes_;  ///< The lanes of the application's handlers.

  bool held_up_ = false;  ///< A message waits at a limit, or for replies to leave.
  bool at_limit_ = false;
  bool lacks_room_ = false;  ///< That limit is the one in bytes.
  bool lack_of_room_logged_ = false;
  std::string_view note_on_limit_;
  std::uint64_t nested_calls_ = 0;
  std::unordered_set<Outgoing*> flushes_;
  /// Handlers can also wait for the peer in ways that Ferry cannot see. So if a message is blocked
  /// at a limit and no handler has ended for a while, the dispatcher counts as stalled, and lets
  /// every deeper message pass.
  Alarm stall_alarm_;
  bool stalled_ = false;
};

}  // namespace ferry::detail
