#pragma once

#include <cstdint>
#include <vector>

#include "ferry/description.hpp"

namespace ferry::detail {

class Snapshot;

/// A protocol that a service runs on top of an endpoint's active messages, with its own state for
/// that connection. Remote actors are an example. The endpoint calls it on the worker's thread.
class UpperProtocol {
 public:
  /// A flush is about to begin, and will cover whatever the protocol sends during this call.
  virtual void on_flush() noexcept = 0;

  /// The endpoint is about to close, so this is the last chance to send.
  virtual void on_closing() noexcept = 0;

  /// How many messages the protocol has taken from the application and not yet given to the
  /// session.
  [[nodiscard]] virtual std::uint64_t unsent() const noexcept = 0;

  /// Called from the ready queue once the connection has ended and every message that arrived has
  /// reached its handler.
  virtual void on_drained() noexcept = 0;

  /// For `describe`: what it has queued, and who waits for the peer.
  virtual void add_to_snapshot(Snapshot& snapshot) const = 0;
  virtual void add_waits(std::vector<WaitInfo>& waits) const = 0;

 protected:
  ~UpperProtocol() = default;
};

}  // namespace ferry::detail
