#pragma once

#include <atomic>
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
  Call(Endpoint caller, std::uint64_t number) noexcept
      : caller_(std::move(caller)), number_(number) {}
  ~Call();

  /// Sends the reply. Returns an invalid future if the call has been answered already.
  Future<void> answer(Result<Bytes> outcome);

 private:
  Endpoint caller_;
  std::uint64_t number_;
  std::atomic<bool> answered_{false};
};

}  // namespace ferry::detail
