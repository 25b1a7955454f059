#pragma once

#include "ferry/active_message.hpp"

namespace ferry::detail {

/// Receives a probed message for a handler that takes whole messages. Unlike `ActiveProbe::recv`,
/// it rejects the message if the allocator refuses, and gives the sender the allocator's reason.
Future<ActiveMessage> fetch_for_handler(ActiveProbe probe, bool use_host_allocator);

}  // namespace ferry::detail
