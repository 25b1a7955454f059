#pragma once

#include <memory>
#include <string>

#include "ferry/endpoint.hpp"

namespace ferry {
namespace detail {
struct IncomingConnection;
}

/// A peer that has dialled, and waits up to its `connect_timeout` to be accepted. It can send
/// nothing meanwhile. Dropping the request rejects it. Every call works from any thread.
class ConnectionRequest {
 public:
  ConnectionRequest(ConnectionRequest&&) noexcept = default;
  ConnectionRequest& operator=(ConnectionRequest other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~ConnectionRequest();

  [[nodiscard]] std::string peer_address() const;

  /// The bytes that the peer gave to `connect`.
  [[nodiscard]] std::string greeting() const;

  /// Fails if the peer has given up meanwhile. Cancelling hangs up.
  Future<Endpoint> accept() &&;

  /// The peer's `connect` fails with `refused` and `reason`.
  void reject(std::string_view reason) &&;

 private:
  friend detail::Access;

  explicit ConnectionRequest(std::shared_ptr<detail::IncomingConnection> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<detail::IncomingConnection> state_;
};

}  // namespace ferry
