#pragma once

#include "services/cluster/records.hpp"

// Finding out whether a member's worker has ended, without waiting for its lease to run out.

namespace ferry::detail {

enum class Liveness : std::uint8_t { alive, dead, unknown };

/// Equal for two processes only if they share a loopback interface. Empty if that is not known.
std::string own_network();

/// Dials the member's worker address. Only a closed port, or another worker at that port, makes it
/// `dead`: a frozen, busy or unreachable member is `unknown`. It ends within a few seconds.
Task<Liveness> probe_member(WorkerState& worker, MemberRecord member);

}  // namespace ferry::detail
