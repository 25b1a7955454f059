#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "ferry/active_message.hpp"

// The receiving side of a call, and the errors that name an active message's id.

namespace ferry::detail {

/// Formats an active message's id for an error or a log line.
std::string describe_id(Tag id);
Error no_handler_for(Tag id);

/// A call received from a peer. It is answered exactly once: if nobody has replied, the destructor
/// sends a failure. Any thread may use it.
class Call : Immovable {
 public:
  /// Its maker holds a handle to `endpoint` until it has dropped the call, or has called
  /// `keep_connection`.
  Call(EndpointState& endpoint, std::uint64_t number) noexcept
      : endpoint_(endpoint), number_(number) {}
  ~Call();

  /// Gives the call a handle of its own.
  void keep_connection();

  /// For the call's only owner: sends the reply at once, or does nothing and returns false.
  bool try_answer(const Bytes& reply) noexcept;

  /// Sends the reply. Returns an invalid future if the call has been answered already.
  Future<void> answer(Result<Bytes> outcome);

 private:
  EndpointState& endpoint_;
  std::optional<Endpoint> handle_;
  std::uint64_t number_;
  std::atomic<bool> answered_{false};
};

}  // namespace ferry::detail
