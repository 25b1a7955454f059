#pragma once

#include <any>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "actors/context/state.hpp"
#include "actors/transport/state.hpp"
#include "actors/worker/address_listeners.hpp"
#include "actors/worker/children.hpp"
#include "actors/worker/device_allocator.hpp"
#include "actors/worker/ended_endpoints.hpp"
#include "core/diagnostics/listed_wait.hpp"
#include "protocol/flow/credit_issuer.hpp"
#include "protocol/mailbox/mailbox.hpp"
#include "protocol/rma/served_region.hpp"
#include "transports/cuda/transport.hpp"

namespace ferry::detail {

/// The state of a worker actor: a loop, and everything that the endpoints on that loop share. Calls
/// are for the loop's thread unless they say otherwise.
class WorkerState : public std::enable_shared_from_this<WorkerState> {
 public:
  /// Any thread. Makes the state and spawns the worker's actor, which does nothing before `start`.
  static std::shared_ptr<WorkerState> create(std::shared_ptr<ContextState> context, Ref<Loop> loop,
                                             bool local, std::uint64_t id);
  WorkerState(std::shared_ptr<ContextState> context, Ref<Loop> loop, bool local, std::uint64_t id);

  // Any thread.
  void start();
  [[nodiscard]] ContextState& context() const noexcept { return *context_; }
  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] const ActorRef& actor() const noexcept { return actor_; }
  [[nodiscard]] SharedPool& pool() const noexcept { return *pool_; }
  /// A random number. An endpoint's id is this number plus the endpoint's source id.
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  /// Whether an application thread drives the loop.
  [[nodiscard]] bool is_local() const noexcept { return local_; }
  /// Whether the worker's loop has closed.
  [[nodiscard]] bool has_finished() const noexcept { return finished_; }
  /// An entry without a handler removes the handler of that id.
  void set_handler(Tag am_id, HandlerTable::Entry entry);
  /// Names the listeners and endpoints that the application has open.
  [[nodiscard]] std::vector<std::string> held_open() const;

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `create` has set it.
  [[nodiscard]] WorkerChildren& children() noexcept { return *children_; }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  [[nodiscard]] const WorkerChildren& children() const noexcept { return *children_; }
  [[nodiscard]] EndedEndpoints& ended_endpoints() noexcept { return ended_endpoints_; }
  [[nodiscard]] Mailbox& mailbox() noexcept { return mailbox_; }
  [[nodiscard]] WorkerBudgets& budgets() noexcept { return budgets_; }
  [[nodiscard]] Keyring& keys() noexcept { return keys_; }
  [[nodiscard]] AddressListeners& address_listeners() noexcept { return address_listeners_; }
  /// Limits how many TLS handshakes compute in one turn of the loop.
  [[nodiscard]] AdmissionQueue& key_exchanges() noexcept { return key_exchanges_; }

  /// The link transports in order of preference, followed by cuda.
  [[nodiscard]] const std::deque<TransportState>& transports() const noexcept {
    return transports_;
  }
  /// Null if the worker has no link transport of that name.
  [[nodiscard]] TransportState* find_link_transport(std::string_view name) noexcept;
  Result<void> set_transport_enabled(std::string_view name, Direction direction, bool enabled);
  [[nodiscard]] gpu::CudaTransport& cuda() const noexcept { return *cuda_; }

  [[nodiscard]] const DeviceAllocators& allocators() const noexcept { return allocators_; }
  /// Null removes the allocator for that kind of device.
  void set_allocator(Device device, std::shared_ptr<DeviceAllocator> allocator);

  /// The per-worker state of a service. There is one object of each type, made on first use.
  template <class T>
  T& service_state() {
    for (std::any& each : service_states_) {
      if (T* found = std::any_cast<T>(&each)) return *found;
    }
    return service_states_.emplace_back().emplace<T>();
  }

  [[nodiscard]] SourceId next_source_id() noexcept { return ++last_source_id_; }
  /// Finds the sender of a message in the mailbox, whether it is running or has ended. Null once
  /// the endpoint has been dropped.
  [[nodiscard]] EndpointState* find_endpoint(SourceId source) const noexcept;

  /// Called by an endpoint that has ended, when it may have lost its last handle.
  void on_endpoint_released(SourceId source) { ended_endpoints_.drop_if_unused(source); }

  /// Destroys `object` from the ready queue, where the application's destructors may run.
  template <class T>
  void drop_later(T object) const {
    loop_->defer([dropped = std::move(object)] {});
  }

  [[nodiscard]] WorkerInfo describe() const;
  [[nodiscard]] List<ListedWait>& listed_waits() noexcept { return listed_waits_; }

  /// Stops the worker. If closing any endpoint fails meanwhile, `done` gets the first such error.
  void close(Pending<void>& done);
  void on_close_failed(const Error& error);

  /// Whether it has begun to stop.
  [[nodiscard]] bool is_stopping() const noexcept { return stopping_ || torn_down_; }

  /// Whether the worker's actor and all its children have exited. The worker then takes no new
  /// work.
  [[nodiscard]] bool is_torn_down() const noexcept { return torn_down_; }

  /// Who sent the last message that an any-source receive got. The next looks in that link first.
  SourceId likely_sender = any_source;

 private:
  friend class WorkerActor;

  void tear_down();
  void on_loop_closed();

  const std::shared_ptr<ContextState> context_;
  const Ref<Loop> loop_;
  const bool local_;
  const std::uint64_t id_;
  const std::shared_ptr<SharedPool> pool_;
  ActorRef actor_;
  std::optional<WorkerChildren> children_;

  const std::shared_ptr<gpu::CudaTransport> cuda_;
  std::deque<TransportState> transports_;
  Mailbox mailbox_;
  WorkerBudgets budgets_;
  Keyring keys_;
  DeviceAllocators allocators_;
  AddressListeners address_listeners_;
  AdmissionQueue key_exchanges_{*loop_};
  EndedEndpoints ended_endpoints_{*this};
  std::deque<std::any> service_states_;
  SourceId last_source_id_ = any_source;

  List<ListedWait> listed_waits_;
  List<Pending<void>> closers_;
  Result<void> outcome_;
  bool stopping_ = false;
  bool torn_down_ = false;
  std::atomic<bool> finished_{false};
};

}  // namespace ferry::detail
