#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "ferry/worker.hpp"

// `Client`, which keeps a connection to one address. docs/connections.md is the guide.

namespace ferry {

namespace detail {
class ClientState;
}

/// Keeps one connection to a listener or a worker. It dials in the background, and again after each
/// failure or ending, with pauses that grow from 10 ms to 1 s. It never sends anything again. Its
/// calls work from any thread.
///
/// Dropping the last handle stops the dialling. The connection then closes like any other, once the
/// endpoints that were handed out have been dropped and their calls have ended.
class Client {
 public:
  Client(const Worker& worker, std::string_view address);
  Client(const Worker& worker, const WorkerAddress& address);
  Client(Client&&) noexcept = default;
  Client& operator=(Client&&) noexcept = default;

  [[nodiscard]] Client clone() const;

  /// The connection, ready at once while there is one. Otherwise it waits for the next, and after
  /// `connect_timeout` fails with the error of the last dial. A malformed address is
  /// `invalid_argument`, with no such wait.
  Future<Endpoint> endpoint() const;

 private:
  explicit Client(std::shared_ptr<detail::ClientState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<detail::ClientState> state_;
};

}  // namespace ferry
