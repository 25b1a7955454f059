#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "core/runtime/pending.hpp"
#include "services/remote/outgoing_message.hpp"

namespace ferry::detail {

class Proxy;
class Route;

/// One remote actor as one route sees it. A proxy's messages go by its *current* import. Its
/// answers may go by others, and so may the last messages before it changed its route.
struct Import : std::enable_shared_from_this<Import>, Immovable {
  Import(Proxy& its_proxy, std::shared_ptr<Route> its_route, ActorKey its_key)
      : proxy(its_proxy),
        route(std::move(its_route)),
        key(std::move(its_key)),
        is_at_peer(!key.node) {}

  /// Valid only for whoever holds the proxy too, as `Imports` does.
  Proxy& proxy;
  const std::shared_ptr<Route> route;
  const ActorKey key;     ///< As the route's peer knows it.
  const bool is_at_peer;  ///< False if the peer relays its messages.

  /// The actor has exited, or can no longer be reached this way.
  std::atomic<bool> ended{false};

  /// The cost of the messages that are serialized but not sent, plus those sent past the window.
  std::atomic<std::uint64_t> backlog{0};

  // For the route's thread. These start a cache line, to share none with what a sender uses.
  alignas(64) bool adopted = false;
  int idle_sweeps = 0;
  std::uint64_t unconsumed = 0;
  std::uint64_t beyond_window = 0;  ///< The part of `backlog` that was sent past the window.
  bool consumed_since_sweep = false;
  std::list<OutgoingMessage> waiting;
  List<Pending<void>> room_waiters;
};

}  // namespace ferry::detail
