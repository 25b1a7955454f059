#pragma once

#include <string_view>

#include "ferry/endpoint.hpp"

// What members tell each other unasked, when a group breaks and when it shrinks. Notices are active
// messages, because a receive that always waits would slow down the application's receives.

namespace ferry::detail {

class GroupState;

/// The numbers go on the wire.
enum class NoticeKind : std::uint8_t { broken = 1, lost, report, decision, answer };

/// Passes the notices that reach `worker` to their groups from now on.
void serve_notices(WorkerState& worker);

/// On the worker's thread. It neither runs the inbox nor reports a failure: whoever waits for this
/// rank learns that the connection has ended.
void send_notice(const GroupState& group, const Endpoint& connection, NoticeKind kind,
                 std::string_view body);

/// Done when the connection to `rank` exists, which it starts making.
Future<void> connection_made(GroupState& group, int rank);

}  // namespace ferry::detail
