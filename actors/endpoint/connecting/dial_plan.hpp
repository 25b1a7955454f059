#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/os/socket.hpp"

// Connecting to a peer that has several addresses, of which some may be dead.

namespace ferry::detail {

struct DialPlan {
  /// At least one, best first, in any form that `resolve` reads.
  std::vector<std::string> targets;
  /// Addresses that count as refused, as `SocketAddress::to_string` writes them.
  std::vector<std::string> excluded;
  /// How long to wait once the last target has been dialled. With none, the caller sets a timeout.
  std::optional<Nanoseconds> limit;
  /// Takes the place of `limit` once the first target has refused.
  std::optional<Nanoseconds> limit_after_refusal;
};

struct DialledSocket {
  Fd socket;
  SocketAddress address;
  std::size_t target = 0;   ///< Its index in the plan.
  bool has_others = false;  ///< Whether the plan had more addresses than this one.
};

/// The addresses as text, without repeats, and with the IP versions taking turns.
std::vector<std::string> in_dialling_order(const std::vector<SocketAddress>& addresses);

/// Gives the first connection that is made. As in RFC 8305, each address is dialled when the one
/// before it has failed or has had 250 ms, and the earlier attempts go on. If all fail, the error
/// has the first target's code, and says what happened at each.
Task<Result<DialledSocket>> connect_first(Loop& loop, const DialPlan& plan);

}  // namespace ferry::detail
