#pragma once

#include "ferry/connection_request.hpp"

namespace ferry::detail {

class WorkerState;

/// The calls that the actors make to the layer above them, which has remote actors and groups.
/// Each context is given one implementation when it is created.
class Services {
 public:
  virtual ~Services() = default;

  /// Any thread, before the worker has a connection.
  virtual void on_worker_start(WorkerState& worker) = 0;

  /// On the worker's thread, for a peer that has dialled its worker address with a greeting.
  virtual void on_greeting(WorkerState& worker, ConnectionRequest request) = 0;

  /// After the last worker has ended, and before the CAF system does. With `own_system`, that
  /// system is Ferry's and not the application's.
  virtual void shut_down(bool own_system) = 0;
};

}  // namespace ferry::detail
