#pragma once

#include <cstdint>

namespace ferry::detail {

/// A protocol that a service runs on top of an endpoint's active messages, with state of its own
/// for that connection. Remote actors are one. The endpoint calls it on its own thread.
class UpperProtocol {
 public:
  /// A flush is about to begin. It covers whatever the protocol sends in this call.
  virtual void on_flush() noexcept = 0;

  /// The endpoint is about to close, so this is the last chance to send.
  virtual void on_closing() noexcept = 0;

  /// How many messages it has taken from the application and not passed on to the session.
  [[nodiscard]] virtual std::uint64_t unsent() const noexcept = 0;

  /// The connection has ended, and the handlers have had what arrived. From the ready queue.
  virtual void on_drained() noexcept = 0;

 protected:
  ~UpperProtocol() = default;
};

}  // namespace ferry::detail
