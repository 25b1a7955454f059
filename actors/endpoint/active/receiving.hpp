#pragma once

#include "ferry/active_message.hpp"

namespace ferry::detail {

/// `ActiveProbe::recv` for a handler that takes whole messages: if the allocator refuses, the
/// message is rejected with that reason.
Future<ActiveMessage> fetch_for_handler(ActiveProbe probe, bool use_host_allocator);

}  // namespace ferry::detail
