#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/endpoint/active/dispatcher.hpp"
#include "actors/endpoint/active/pending_calls.hpp"
#include "actors/endpoint/connecting/on_opening.hpp"
#include "actors/endpoint/messages/send_quota.hpp"
#include "actors/endpoint/messages/stream_reader.hpp"
#include "actors/endpoint/messages/stream_writer.hpp"
#include "actors/endpoint/methods/item_senders.hpp"
#include "actors/endpoint/upper_protocol.hpp"
#include "actors/worker/state.hpp"
#include "protocol/session.hpp"

// The state behind an `Endpoint` handle and its actor.

namespace ferry::detail {

/// The result of a handshake, from which an endpoint is made.
struct Connection {
  std::string peer_address;
  ContextId peer_context{};
  std::string transport;
  std::vector<PassedOver> passed_over;
  std::uint16_t wire_version = oldest_wire_version;  ///< Agreed by both sides.
  bool own_share = true;   ///< Whether this side grants the peer initial credit.
  bool peer_share = true;  ///< Whether the peer grants this side initial credit.
  std::unique_ptr<Link> link;
  MoverList movers;
  Fd socket;
  std::unique_ptr<Heartbeats::Subscription> heartbeat;
  OnOpening on_opening;
};

/// The state of an endpoint actor: a protocol session that runs over a link, on the worker's loop.
/// The state outlives the actor, so that messages that have arrived can still be received. Calls
/// are for the loop's thread unless they say otherwise.
class EndpointState final : public std::enable_shared_from_this<EndpointState>,
                            SessionHost,
                            Source::Host,
                            Job {
 public:
  static Result<Endpoint> open_on(WorkerState& worker, Connection connection);
  EndpointState(WorkerState& worker, Connection& connection);

  // The calls in this group work from any thread.
  [[nodiscard]] Endpoint handle() { return Access::make<Endpoint>(shared_from_this()); }
  void add_handle() noexcept { ++handles_; }
  void drop_handle() noexcept;
  [[nodiscard]] bool has_handles() const noexcept { return handles_ > 0; }

  [[nodiscard]] std::uint64_t id() const noexcept { return worker_->id() + source_.id(); }
  [[nodiscard]] WorkerState& worker() const noexcept { return *worker_; }
  [[nodiscard]] Loop& loop() const noexcept { return loop_; }
  [[nodiscard]] const ActorRef& actor() const noexcept { return actor_; }
  [[nodiscard]] const std::string& peer_address() const noexcept { return peer_address_; }
  [[nodiscard]] const ContextId& peer_context() const noexcept { return peer_context_; }
  /// The name of its link's transport.
  [[nodiscard]] const std::string& transport() const noexcept { return transport_; }
  [[nodiscard]] bool is_open() const noexcept { return open_; }

  /// From now on, dropping the last handle does not close the endpoint.
  void keep_open() noexcept { kept_open_ = true; }

  /// Whether the peer is `ferry top`. The worker's flushes, fences, close and description ignore
  /// it.
  [[nodiscard]] bool is_observer() const noexcept { return is_observer_; }

  [[nodiscard]] bool is_usable() const noexcept { return open_ && !closing_; }
  /// Also true once the peer has begun to close. Other threads learn that within a turn.
  [[nodiscard]] bool refuses_sends() const noexcept {
    return loop_.is_current() ? session_.refusal().has_value() : refuses_sends_.load();
  }

  /// Whether the endpoint is usable and the application holds a handle to it.
  [[nodiscard]] bool is_held() const noexcept {
    return handles_ > (dispatcher_.has_spare_handle() ? 1U : 0U) && is_usable();
  }

  /// Whether the endpoint would stay open if one handle were dropped.
  [[nodiscard]] bool outlives_a_handle() const noexcept {
    return open_ && (handles_ > 1 || kept_open_);
  }

  // The calls from here on are for the loop's thread.
  //
  // This peer's part of the worker's mailbox.
  [[nodiscard]] Source& source() noexcept { return source_; }
  [[nodiscard]] Session& session() noexcept { return session_; }
  [[nodiscard]] const Session& session() const noexcept { return session_; }
  [[nodiscard]] SendQuota& quota() noexcept { return quota_; }
  [[nodiscard]] Dispatcher& dispatcher() noexcept { return dispatcher_; }
  [[nodiscard]] StreamWriter& stream_writer() noexcept { return stream_writer_; }
  [[nodiscard]] ItemSenders& item_senders() noexcept { return item_senders_; }
  /// Made on first use.
  [[nodiscard]] StreamReader& stream_reader();

  /// Null until one is attached.
  [[nodiscard]] UpperProtocol* upper_protocol() const noexcept { return upper_protocol_.get(); }
  void attach(std::shared_ptr<UpperProtocol> protocol) noexcept {
    upper_protocol_ = std::move(protocol);
  }

  /// A pending call keeps the connection open, as a handle does.
  [[nodiscard]] PendingCalls& calls() noexcept { return calls_; }
  /// It may be called from inside the mailbox.
  void on_call_ended(PendingCalls::Entry& call) noexcept {
    // Each reply is likely to be followed by another call.
    if (calls_.remove(call) == messages_worth_gathering) session_.gather();
    if (closes_after_calls_ && calls_.empty()) [[unlikely]] {
      on_last_call_ended();
    }
  }

  /// This many calls or replies in one turn make it worth holding the turn's first send back.
  static constexpr std::size_t messages_worth_gathering = 4;

  /// Sends a whole message immediately, or does nothing and returns false. Use it only for calls
  /// made by the application, because it may first run the loop's inbox.
  bool send_now(const Contents& contents) noexcept {
    if (loop_.enter()) return try_send(contents);
    const Loop::Borrowed borrowed(loop_);
    return borrowed && try_send(contents);
  }

  void close(Operation<void>& done);
  Result<void> close_after(std::uint64_t count, CountFrom start);
  void abort();
  /// For a protocol that copes with loss itself: unconfirmed messages fail no worker's close.
  void ignore_close_outcome() noexcept { close_outcome_wanted_ = false; }
  void make_observer() noexcept {
    is_observer_ = true;
    ignore_close_outcome();
  }
  void on_close(Function<void(const Error&)> callback);
  void wait_for_ending(Pending<void>& done);
  /// Finishes `done` when the send quota has room for `lane`, or with no `lane`, room overall.
  void wait_for_room(Pending<void>& done, std::optional<LaneId> lane);
  void set_progress(Progress progress) noexcept;
  void apply_progress() noexcept;

  [[nodiscard]] EndpointInfo describe();
  void set_name(std::string name) noexcept { name_ = std::move(name); }
  /// The peer in a sentence: its address, and the endpoint's name if it has one.
  [[nodiscard]] std::string peer_text() const;

  /// Null once the connection has ended.
  [[nodiscard]] const Heartbeats::Subscription* heartbeat() const noexcept {
    return heartbeat_.get();
  }

  /// Null once the ending has been reported.
  [[nodiscard]] Link* link() const noexcept { return link_.get(); }

  /// Made on first use, and only while the session has not ended.
  gpu::Peer& gpu_peer();
  /// Any thread. Whether its link is RDMA.
  [[nodiscard]] bool has_adapter() const noexcept { return has_adapter_; }

  /// Call it after a direct store to a peer's memory, to wake an owner that waits for a counter.
  void note_written(ImportedKey& imported) noexcept {
    session_.accesses().note_written(imported);
    if (!loop_.in_turn()) return session_.accesses().wake_owners();
    if (!wake_owners_.linked()) loop_.at_turn_end(wake_owners_);
  }

  /// Called by each queued send when it ends.
  void on_room() noexcept;

  /// Called for a failed send whose future was dropped. `counted` is true if the session already
  /// counts that send as unconfirmed.
  void on_dropped_send_failed(const Error& error, bool counted);

  /// The same for a remote write, which the next flush also reports.
  void on_dropped_access_failed(const Error& error, bool counted);

  void fail_next_flush(const Error& error) {
    if (dropped_failure_) dropped_failure_ = error;
  }
  Result<void> take_dropped_failure() { return std::exchange(dropped_failure_, {}); }

  /// Text to append to an error about an unsent message. Empty unless the peer's budget is full.
  [[nodiscard]] std::string_view note_on_budget() const noexcept {
    return session_.peer_is_full()
               ? ": it has not been sent, because the peer's receive budget is full"
               : "";
  }

  /// Whether the endpoint is open and depends on `transport`.
  [[nodiscard]] bool uses(const TransportState& transport) const noexcept {
    return open_ &&
           (transport.makes_links() ? transport.name() == transport_ : gpu_peer_ != nullptr);
  }

  /// Whether the connection has ended, the ending has been reported, and no handle is left.
  [[nodiscard]] bool is_released() const noexcept { return ending_reported_ && !has_handles(); }

 private:
  friend class EndpointActor;

  struct OwnerWaker final : Job {
    explicit OwnerWaker(Session& its_session) noexcept : session(its_session) {}
    void run() noexcept override { session.accesses().wake_owners(); }

    Session& session;
  };

  void on_message_for_handler() noexcept override { loop_.schedule(dispatcher_); }
  void queue_for_handler(Arrival& arrival) noexcept override { dispatcher_.enqueue(arrival); }
  void on_budget_stuck() noexcept override;
  void on_received_enough() noexcept override;
  void request_turn() noexcept override { loop_.schedule(*this); }
  void pause_reading(bool paused) noexcept override;
  bool can_spare(std::uint64_t bytes) noexcept override { return has_headroom(bytes); }
  [[nodiscard]] std::uint64_t most_unsettled() const noexcept override;
  bool on_call_frame(const FrameHead& head, Part body) noexcept override;
  MoverList make_device_movers() override;
  void disconnect() noexcept override;
  void on_ended(const Error& ending) noexcept override;
  void run() noexcept override;

  bool try_send(const Contents& contents) noexcept {
    return (!stream_writer_.refusal() || !is_byte_stream(contents.tag)) &&
           session_.try_send(contents);
  }

  void start_closing();
  void close_in_background();
  void on_last_handle_dropped();
  void on_last_call_ended() noexcept;
  void on_silence();
  template <class F>
  void after_failures(F call);
  void report_ending();
  void run_close_callback(Function<void(const Error&)> callback);
  [[nodiscard]] Result<void> close_outcome() const;

  const std::shared_ptr<WorkerState> worker_;
  Loop& loop_;
  const std::string peer_address_;
  const ContextId peer_context_;
  const std::string transport_;
  ActorRef actor_;
  Source source_;
  Session session_;
  SendQuota quota_;
  Dispatcher dispatcher_;
  std::unique_ptr<StreamReader> stream_reader_;
  StreamWriter stream_writer_;
  ItemSenders item_senders_;
  std::shared_ptr<UpperProtocol> upper_protocol_;
  PendingCalls calls_{loop_};
  std::atomic<bool> open_{true};

  std::unique_ptr<Link> link_;
  const bool has_adapter_;
  int socket_;  ///< The link owns it.
  Progress progress_;
  bool reading_paused_ = false;
  std::unique_ptr<Heartbeats::Subscription> heartbeat_;
  Alarm alarm_;
  OwnerWaker wake_owners_{session_};
  std::vector<PassedOver> links_passed_over_;
  std::string name_;
  std::shared_ptr<gpu::Peer> gpu_peer_;  ///< Null until GPU memory is used.
  std::atomic<bool> kept_open_{false};
  std::atomic<bool> is_observer_{false};
  std::atomic<bool> closing_{false};
  std::atomic<bool> refuses_sends_{false};
  Result<void> dropped_failure_;  ///< The next flush reports it.
  bool counts_to_close_ = false;
  std::atomic<std::size_t> handles_{0};

  std::map<std::optional<LaneId>, List<Pending<void>>> room_waiters_;
  std::vector<Operation<void>*> closers_;
  List<Pending<void>> ending_waiters_;
  std::vector<Function<void(const Error&)>> close_callbacks_;
  std::uint64_t dropped_failures_ = 0;
  bool dropped_failure_logged_ = false;
  bool close_outcome_wanted_ = true;  ///< No caller has asked for the outcome, or aborted.
  bool closing_in_background_ = false;
  bool closes_after_calls_ = false;
  bool ending_reported_ = false;
};

}  // namespace ferry::detail
