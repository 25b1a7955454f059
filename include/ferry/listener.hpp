#pragma once

#include <memory>
#include <string>

#include "ferry/endpoint.hpp"

namespace ferry {

namespace detail {
class ListenerState;
}

/// Accepts connections on one address. Every call works from any thread. Dropping the last handle
/// closes the listener, but not the endpoints that it has accepted.
class Listener {
 public:
  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Listener();

  [[nodiscard]] Listener clone() const;

  /// The address that was bound, with its real port.
  [[nodiscard]] std::string address() const;

  /// The next connection, on a listener that has no handler. Cancelling or dropping the future
  /// leaves the connection for the next call.
  Future<Endpoint> accept() const;

  /// Done when the address is free again. Connections that nobody has accepted are closed.
  Future<void> close() &&;

  [[nodiscard]] bool is_open() const noexcept;

 private:
  friend detail::Access;
  explicit Listener(std::shared_ptr<detail::ListenerState> state) noexcept;

  std::shared_ptr<detail::ListenerState> state_;
};

}  // namespace ferry
