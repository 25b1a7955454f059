#pragma once

#include <map>
#include <memory>
#include <string>

#include "actors/endpoint/connecting/on_opening.hpp"
#include "ferry/worker.hpp"

// Listening on a worker address, and connecting to one.

namespace ferry::detail {

/// The listeners behind a worker's addresses, one for each host that was asked for. Each admits
/// only peers that know the secret in its worker address. Calls are for the worker's thread.
class AddressListeners {
 public:
  /// Gives the worker's address at `host`, and starts a listener for it if there is none. `host`
  /// may be a list with spaces, as `choose_worker_hosts` takes it. The options `worker_host` and
  /// `advertise_host` override it, and with none of these the host is loopback.
  static Task<Result<WorkerAddress>> address_of(std::shared_ptr<WorkerState> worker,
                                                std::string host);

  [[nodiscard]] bool has(const WorkerAddress& address) const noexcept;

 private:
  struct Entry {
    Listener listener;
    WorkerAddress address;
  };

  std::map<std::string, Entry> by_host_;
};

/// Any thread. The last three arguments are for the members of a group; see `Destination`.
Future<Endpoint> connect_by_address(WorkerState& worker, const WorkerAddress& address,
                                    std::string greeting = {}, std::string name = {},
                                    OnOpening on_opening = {});

}  // namespace ferry::detail
