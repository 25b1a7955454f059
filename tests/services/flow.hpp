#pragma once

#include <future>

#include "tests/support/nodes.hpp"

// For the tests of what happens when an actor does not keep up.

namespace ferry::testing {

/// Two nodes of this process, and both ends of a connection between them.
struct Linked {
  explicit Linked(const Options& options = {})
      : server(options),
        client(options),
        listener(ok(server.worker.listen("127.0.0.1:0"))),
        to_server(ok(client.worker.connect(listener.address()))),
        to_client(ok(listener.accept())) {}

  /// The client's handle to an actor of the server.
  [[nodiscard]] caf::actor remote(const caf::actor& actor) const {
    const std::string name = std::to_string(actor.id());
    ok(publish(server.context, name, actor));
    return ok(lookup(to_server, name));
  }

  ActorNode server;
  ActorNode client;
  Listener listener;
  Endpoint to_server;
  Endpoint to_client;
};

/// Sends the numbers from `first` on, each with `size` bytes that take no memory on this side.
inline void send_numbered(const caf::actor& to, std::int32_t count, std::size_t size,
                          std::int32_t first = 0) {
  const Bytes ballast = pattern(size).freeze();
  for (std::int32_t number = first; number < first + count; ++number)
    caf::anon_send(to, number, ballast);
}

inline void receive_numbered(const Observer& observer, std::int32_t count) {
  for (std::int32_t next = 0; next < count; ++next) {
    observer.self->receive(
        [next](std::int32_t number, const Bytes&) { REQUIRE(number == next); },
        caf::after(60s) >> [next] { FAIL("message " << next << " did not come"); });
  }
}

}  // namespace ferry::testing
