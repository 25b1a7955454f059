#pragma once

#include <memory>
#include <optional>
#include <string>

#include "actors/worker_state.hpp"
#include "core/address.hpp"

// The two sides of the handshake, as tasks on the worker. Their callers set the deadline.

namespace ferry::detail {

Task<Result<Endpoint>> dial(std::shared_ptr<WorkerState> worker, std::string address);

/// Gives no endpoint for a connection that carries heartbeats, or that ends before its first byte,
/// as a port check does.
Task<Result<std::optional<Endpoint>>> admit(std::shared_ptr<WorkerState> worker, Fd socket,
                                            std::string peer_address);

}  // namespace ferry::detail
