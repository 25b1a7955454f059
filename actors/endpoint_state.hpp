#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "actors/protocol/session.hpp"
#include "actors/send_quota.hpp"
#include "actors/worker_state.hpp"

namespace ferry::detail {

/// What a handshake has set up.
struct Connection {
  std::string peer_address;
  std::string transport;
  std::unique_ptr<Link> link;
  Fd socket;
  std::unique_ptr<Heartbeats::Lease> heartbeat;  ///< Null within one context.
};

/// What an endpoint actor owns: a session, run on a link and a loop. It stays after the actor has
/// exited, so that what has arrived can be received. Calls are for the loop's thread unless they
/// say otherwise.
class EndpointState final : public std::enable_shared_from_this<EndpointState>, SessionHost, Job {
 public:
  static Result<Endpoint> open_on(WorkerState& worker, Connection connection);
  EndpointState(WorkerState& its_worker, Connection& connection);

  // Any thread.
  [[nodiscard]] Endpoint handle() { return Access::make<Endpoint>(shared_from_this()); }
  void add_handle() noexcept { ++handles_; }
  void drop_handle() noexcept;
  [[nodiscard]] bool has_handles() const noexcept { return handles_ > 0; }

  void close(Operation<void>& done);
  void abort();
  void on_close(Function<void(const Error&)> callback);
  void wait_for_room(Pending<void>& done);
  void set_progress(Progress progress) noexcept;

  /// Called by each queued send when it ends.
  void on_room() noexcept;

  /// Called for a failed send whose future was dropped. `counted`: the session has it as
  /// unconfirmed.
  void on_dropped_send_failed(const Error& error, bool counted);

  void on_stop_request() { close_in_background(); }
  void on_actor_exit(const Error& reason) { session.abort(reason); }

  const std::shared_ptr<WorkerState> worker;
  Loop& loop;
  const std::string peer_address;
  const std::string transport;
  ActorRef actor;
  Source source;
  Session session;
  SendQuota quota;
  std::atomic<bool> open{true};

 private:
  void request_turn() noexcept override { loop.schedule(*this); }
  void disconnect() noexcept override;
  void on_ended(const Error& ending) noexcept override;
  void run() noexcept override;

  void start_closing();
  void close_in_background();
  void on_silence();
  void report_ending();
  void tell(Function<void(const Error&)> callback);
  [[nodiscard]] Result<void> close_outcome() const;

  std::unique_ptr<Link> link_;
  std::unique_ptr<Heartbeats::Lease> heartbeat_;
  Alarm alarm_;
  std::atomic<std::size_t> handles_{0};

  List<Pending<void>> room_waiters_;
  std::vector<Operation<void>*> closers_;
  std::vector<Function<void(const Error&)>> close_callbacks_;
  std::uint64_t dropped_failures_ = 0;
  bool dropped_failure_logged_ = false;
  bool close_outcome_wanted_ = true;  ///< Nobody has been told it, nor has given it up by aborting.
  bool closing_in_background_ = false;
  bool ending_reported_ = false;
};

}  // namespace ferry::detail
