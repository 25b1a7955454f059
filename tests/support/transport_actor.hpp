#pragma once

#include <ferry/actor.hpp>

#include "tests/support/pair.hpp"

namespace ferry::testing {

/// The actor of one of a worker's transports. Null while it waits for a restart.
inline caf::actor transport_actor(const Worker& worker, const std::string& name) {
  const auto children = ok(children_of(worker, actor_of(worker)));
  const auto found = std::ranges::find(children, "transport " + name, &Child::name);
  return found != children.end() ? found->actor : nullptr;
}

/// What that actor says of itself, once it runs and has been restarted at least `restarts` times.
inline TransportStatus status_of(const Worker& worker, const std::string& name,
                                 std::uint64_t restarts = 0) {
  while (true) {
    const auto answer =
        request<Cell<TransportStatus>>(worker, transport_actor(worker, name), describe_atom_v)
            .wait();
    auto status = answer ? answer->take() : std::nullopt;
    if (status && status->restarts >= restarts) return std::move(*status);
  }
}

}  // namespace ferry::testing
