#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/endpoint/connecting/on_opening.hpp"
#include "core/os/random.hpp"
#include "ferry/worker.hpp"

// Connections by worker address.

namespace ferry::detail {

class GroupState;

/// A listener that only those who have its worker address get through.
struct AddressListener {
  Listener listener;
  WorkerAddress address;
};

/// A worker's doors, and where those who come through them belong.
struct AddressListeners {
  std::map<std::string, AddressListener> doors;  ///< By host.

  /// By id. A group stays listed when it has gone, which tells late members so.
  std::map<std::uint64_t, std::weak_ptr<GroupState>> groups;
};

/// Opens the door for a host, unless it is open. The `worker_host` option beats `host`, and with
/// neither it is loopback.
Task<Result<WorkerAddress>> address_of(std::shared_ptr<WorkerState> worker, std::string host);

/// Any thread. A member of a group gives the rest, as for a `Destination`.
Future<Endpoint> connect_by_address(WorkerState& worker, const WorkerAddress& address,
                                    std::string greeting = {}, std::string name = {},
                                    OnOpening on_opening = {});

}  // namespace ferry::detail
