#pragma once

#include "core/config/settings.hpp"
#include "core/os/socket.hpp"

// Where the options allow a worker to listen.

namespace ferry::detail {

Result<void> check_is_safe_to_listen(const Settings& settings, const SocketAddress& address);

/// Port 0 stands for the lowest free one of `worker_ports`, if that is set.
Result<ServerSocket> open_within_ports(const Settings& settings, const SocketAddress& address);

}  // namespace ferry::detail
