#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "actors/context/state.hpp"
#include "actors/worker/address_listeners.hpp"
#include "actors/worker/device_allocator.hpp"
#include "protocol/flow/credit_issuer.hpp"
#include "protocol/mailbox/mailbox.hpp"
#include "protocol/rma/served_region.hpp"

namespace ferry::detail {

class Requester;

struct TransportSlot {
  Backend backend;
  std::shared_ptr<Transport> instance;  ///< Null while its actor is down.
  Progress progress;
  std::optional<Error> given_up;  ///< Why it is no longer restarted.
};

/// What a worker actor owns: the mailbox, the budgets and the endpoints. Calls are for the loop's
/// thread unless they say otherwise.
class WorkerState : public std::enable_shared_from_this<WorkerState> {
 public:
  WorkerState(std::shared_ptr<ContextState> its_context, Ref<Loop> its_loop, bool is_local,
              std::uint64_t its_id);

  /// Any thread, once.
  void start();

  /// Any thread. An entry without a handler removes the one of that id.
  void set_handler(Tag am_id, HandlerTable::Entry entry);

  /// Any thread. Names the listeners and endpoints that the application has open.
  [[nodiscard]] std::vector<std::string> held_open() const;

  /// Any thread. Those that are neither closing nor ended, the oldest first.
  [[nodiscard]] std::vector<std::shared_ptr<EndpointState>> open_endpoints() const;

  [[nodiscard]] WorkerInfo describe() const;
  void add_listener(const ListenerState& listener);
  void remove_listener(const ListenerState& listener);

  /// Destroys something of the application's from the ready queue.
  template <class T>
  void drop_later(T object) const {
    loop->defer([dropped = std::move(object)] {});
  }

  [[nodiscard]] TransportSlot* find_transport(std::string_view name) noexcept;
  Result<void> set_transport_enabled(std::string_view transport, Direction direction, bool enabled);

  /// Ends the endpoints that use a transport whose actor has failed.
  void on_transport_down(const TransportSlot& slot, const Error& reason);

  [[nodiscard]] SourceId next_source_id() noexcept { return ++last_source_id_; }
  /// `visit` may end an endpoint.
  template <class Visit>
  void for_each_endpoint(Visit visit) const {
    for (const auto& [source, endpoint] : endpoints_) visit(*endpoint);
  }
  void add_endpoint(std::shared_ptr<EndpointState> endpoint);

  /// Null once the endpoint has been forgotten.
  [[nodiscard]] EndpointState* find_endpoint(SourceId source) const noexcept;

  /// For an endpoint that has ended and has no handle. It is forgotten, unless it has messages that
  /// a handler or an any-source receive may still want.
  void retire(EndpointState& endpoint);
  /// Forgets those of them whose messages have all gone.
  void retire_orphans();

  /// Remembers a close that failed while the worker was stopping, for the caller of that.
  void on_close_failed(const Error& error);

  void close(Pending<void>& done);
  void on_stop_request() noexcept { stopping_ = true; }

  /// Runs after the actor and its children have exited.
  void tear_down();

  const std::shared_ptr<ContextState> context;
  const Ref<Loop> loop;
  const bool local;
  const std::uint64_t id;  ///< Random. Its endpoints have the numbers that follow.
  const std::shared_ptr<SharedPool> pool;
  ActorRef actor;
  gpu::Copier copier;
  Mailbox mailbox;
  WorkerBudgets budgets;
  std::vector<TransportSlot> transports;
  Keyring keys;
  DeviceAllocators allocators;
  AddressListeners address_listeners;
  AdmissionQueue key_exchanges{*loop};
  Requester* requester = nullptr;  ///< From the first `ferry::request` until the loop closes.
  bool torn_down = false;
  std::uint64_t restarts = 0;
  std::atomic<bool> finished{false};

 private:
  void on_loop_closed();

  void forget(SourceId source);

  /// Held to change these two, and to read them on another thread.
  mutable std::mutex children_mutex_;
  std::unordered_map<SourceId, std::shared_ptr<EndpointState>> endpoints_;
  std::vector<const ListenerState*> listeners_;

  SourceId last_source_id_ = any_source;
  Counters forgotten_;  ///< Of the endpoints that are no longer there.

  std::set<SourceId> orphans_;  ///< Retired endpoints with messages.
  bool warned_of_orphans_ = false;

  List<Pending<void>> closers_;
  Result<void> outcome_;
  bool stopping_ = false;
};

}  // namespace ferry::detail
