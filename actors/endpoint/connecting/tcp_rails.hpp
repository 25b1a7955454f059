#pragma once

#include "actors/worker/state.hpp"
#include "transports/rail_connector.hpp"

namespace ferry::detail {

/// Makes further TCP connections beside the one on `socket`, as `rails` and `tcp_flows` ask. Each
/// has a handshake of its own. Null if they ask for none.
std::shared_ptr<rails::Connector> make_tcp_rail_connector(WorkerState& worker, int socket);

}  // namespace ferry::detail
