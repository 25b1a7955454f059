#pragma once

#include <list>
#include <map>
#include <unordered_set>

#include "actors/active/handler_runner.hpp"
#include "actors/mailbox/handler_queue.hpp"
#include "actors/protocol/grants.hpp"
#include "core/waits.hpp"

namespace ferry::detail {

class Outgoing;
class WorkerState;

/// Decides which of one peer's active messages goes to its handler next, from the ready queue.
/// Messages that may not start yet stay in the mailbox, and so hold the peer back.
class Dispatcher final : public Job {
 public:
  Dispatcher(EndpointState& endpoint, WorkerState& worker, SessionHost& host,
             bool has_share) noexcept;

  /// For the mailbox.
  void enqueue(Arrival& arrival) noexcept;

  /// Takes another look if anything waits at a limit, which may have moved.
  void retry() noexcept;

  void on_task_started(const HandlerLimits::Payload& payload);
  void on_task_ended(const HandlerLimits::Payload& payload) noexcept;

  /// For each reply that cannot be sent at once.
  void on_reply_queued(std::uint64_t size) noexcept { limits_.on_reply_queued(size); }
  void on_reply_left(std::uint64_t size) noexcept;

  /// For each call that one of its handlers makes.
  void on_nested_call_started() noexcept;
  void on_nested_call_ended() noexcept { --nested_calls_; }

  /// For each flush of this connection that one of its handlers makes.
  void on_flush_started(Outgoing& flush);
  void on_flush_ended(Outgoing& flush) noexcept { flushes_.erase(&flush); }

  void on_connection_ended() noexcept { limits_.close(); }
  /// The worker is about to let go of the endpoint, which another thread may then destroy.
  void stop_waiting() noexcept;

  [[nodiscard]] const HandlerLimits& limits() const noexcept { return limits_; }

  /// Any thread.
  [[nodiscard]] bool has_spare_handle() const noexcept { return runner_.has_spare_handle(); }

 private:
  using Payload = HandlerLimits::Payload;
  struct Lane;

  /// A message whose handler waits for its payload.
  struct Fetch final : Watch {
    ~Fetch() override { unwatch(); }
    void run() noexcept override { owner->on_fetched(*lane); }

    Dispatcher* owner = nullptr;
    Lane* lane = nullptr;
    Tag id;
    std::uint64_t order = 0;
    std::shared_ptr<Handler> handler;
    std::shared_ptr<Call> call;
    Future<ActiveMessage> message;
    Payload payload;  ///< For the application's handlers.
    Charge charge;    ///< For actors.
  };

  struct Lane : ListNode<Lane> {
    explicit Lane(LaneId its_id) noexcept : id(its_id) {}

    [[nodiscard]] bool empty() const noexcept {
      return queue.empty() && fetches.empty() && passed_over.empty();
    }
    /// The place of its first message among all arrivals. It must not be empty.
    [[nodiscard]] std::uint64_t order() noexcept {
      return fetches.empty() ? queue.front()->envelope.order : fetches.front().order;
    }

    LaneId id;
    std::uint64_t last_call = 0;  ///< The place of its latest call among all arrivals.
    std::list<Fetch> fetches;     ///< Ahead of the queue.
    HandlerQueue queue;
    HandlerQueue passed_over;  ///< If it is unordered: those that wait for room.
  };

  enum class Step : std::uint8_t { made, idle, at_limit };

  void run() noexcept override;
  void on_fetched(Lane& lane) noexcept;
  bool hand_express(Parcel& parcel) noexcept;
  void serve_queues() noexcept;
  bool serve(LaneId::Kind kind) noexcept;
  Step step_among_depths(LaneId::Kind kind) noexcept;
  Step step(Lane& lane) noexcept;
  Step step_unordered(Lane& lane) noexcept;
  Step start(Lane& lane, Arrival& arrival) noexcept;
  bool break_cycle(Lane& lane) noexcept;
  void serve_actors() noexcept;
  Step step_actor(Lane& lane) noexcept;
  void note_actor_part(Tag id);
  void report_to_peer() noexcept;
  void tidy() noexcept;

  [[nodiscard]] bool may_pass(Lane& lane) const noexcept;
  [[nodiscard]] bool allocates_for(const HandlerTable::Entry& entry) const noexcept;
  [[nodiscard]] bool needs_fetch(const Arrival& arrival,
                                 const HandlerTable::Entry& entry) const noexcept;
  [[nodiscard]] std::optional<Payload> find_room(const Lane& lane, const Arrival& arrival,
                                                 const HandlerTable::Entry& entry) const noexcept;
  void fetch_ahead(Lane& lane) noexcept;
  void start_fetch(Lane& lane, Arrival& arrival, const HandlerTable::Entry& entry,
                   const Payload& payload) noexcept;
  void finish_fetch(Lane& lane, std::list<Fetch>::iterator fetch,
                    const Error* refusal = nullptr) noexcept;
  void refuse(Arrival& arrival, const Error& reason) noexcept;
  [[nodiscard]] ActiveProbe probe_of(Arrival& arrival) const;

  EndpointState& endpoint_;
  Mailbox& mailbox_;
  HandlerLimits limits_;
  HandlerRunner runner_;

  std::map<LaneId, Lane> lanes_;
  /// A lane of actor traffic that has messages is in one of these.
  List<Lane> actors_ready_;
  List<Lane> actors_waiting_;                  ///< For room, or for lane 0.
  List<Lane> actors_fetching_;                 ///< For a payload.
  std::unordered_set<LaneId> in_mid_message_;  ///< Their last part was an attachment.

  bool held_up_ = false;  ///< A message waits at a limit, or for replies to leave.
  bool at_limit_ = false;
  std::uint64_t nested_calls_ = 0;
  std::unordered_set<Outgoing*> flushes_;
  /// Handlers can also wait for the peer in ways that Ferry does not see. So if none has ended for
  /// a while at a limit, every deeper message passes.
  Alarm stall_alarm_;
  bool stalled_ = false;
};

}  // namespace ferry::detail
