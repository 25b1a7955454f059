#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "actors/context_state.hpp"
#include "actors/mailbox/mailbox.hpp"
#include "actors/protocol/grants.hpp"

namespace ferry::detail {

struct TransportSlot {
  Backend backend;
  std::shared_ptr<Transport> instance;  ///< Null while its actor is down.
  Progress progress;
};

/// What a worker actor owns: the mailbox, the budgets and the endpoints. Calls are for the loop's
/// thread unless they say otherwise.
class WorkerState : public std::enable_shared_from_this<WorkerState> {
 public:
  WorkerState(std::shared_ptr<ContextState> its_context, Ref<Loop> its_loop, bool is_local);

  /// Any thread, once.
  void start();

  [[nodiscard]] TransportSlot* find_transport(std::string_view name) noexcept;
  Result<void> set_progress(std::string_view transport, Direction direction, bool enabled);

  /// Ends the endpoints that use a transport whose actor has failed.
  void on_transport_down(const TransportSlot& slot, const Error& reason);

  [[nodiscard]] SourceId next_source_id() noexcept { return ++last_source_id_; }
  void add_endpoint(std::shared_ptr<EndpointState> endpoint);

  /// Null once the endpoint has been forgotten.
  [[nodiscard]] EndpointState* find_endpoint(SourceId id) const noexcept;

  /// For an endpoint that has ended and has no handle. It is forgotten, unless it has messages that
  /// an any-source receive may still want.
  void retire(EndpointState& endpoint);

  /// Remembers a close that failed while the worker was stopping, for the caller of that.
  void on_close_failed(const Error& error);

  void close(Pending<void>& done);
  void on_stop_request() noexcept { stopping_ = true; }

  /// Runs after the actor and its children have exited.
  void tear_down();

  const std::shared_ptr<ContextState> context;
  const Ref<Loop> loop;
  const bool local;
  ActorRef actor;
  Mailbox mailbox;
  WorkerBudgets budgets;
  std::vector<TransportSlot> transports;

  /// The peers to which a heartbeat line is being dialled, and the other connects that wait for it.
  std::map<ContextId, List<Pending<void>>> line_dials;
  std::atomic<bool> finished{false};

 private:
  void on_loop_closed();

  std::unordered_map<SourceId, std::shared_ptr<EndpointState>> endpoints_;
  SourceId last_source_id_ = any_source;

  /// Retired endpoints with messages, the oldest first, and what each holds.
  std::map<SourceId, std::uint64_t> orphans_;
  std::uint64_t orphaned_bytes_ = 0;

  List<Pending<void>> closers_;
  Result<void> outcome_;
  bool stopping_ = false;
};

}  // namespace ferry::detail
