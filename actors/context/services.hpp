#pragma once

#include "ferry/connection_request.hpp"

namespace ferry::detail {

class EndpointState;
class WorkerState;

/// The interface through which the actors call the layer above them, which implements remote actors
/// and groups. Each context is given one implementation when it is created.
class Services {
 public:
  virtual ~Services() = default;

  /// Called on any thread, before the worker has a connection.
  virtual void on_worker_start(WorkerState& worker) = 0;

  /// Called on the worker's thread when a peer has dialled its worker address with a greeting.
  virtual void on_greeting(WorkerState& worker, ConnectionRequest request) = 0;

  /// Called on the worker's thread, before the application has the endpoint.
  virtual void on_endpoint_opened(EndpointState& endpoint) = 0;

  /// Any thread. Flushes what was sent but has no endpoint yet. Not valid if there is nothing.
  virtual Future<void> flush(WorkerState& worker) = 0;

  /// Called after the last worker has ended, and before the CAF system shuts down. `own_system` is
  /// true if Ferry created that system, and false if the application did.
  virtual void shut_down(bool own_system) = 0;
};

}  // namespace ferry::detail
