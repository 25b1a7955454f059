#pragma once

#include <atomic>
#include <string>

#include "ferry/active_message.hpp"

namespace ferry::detail {

/// An active message's id, for a sentence.
std::string describe_id(Tag id);
Error no_handler_for(Tag id);

/// A peer's call, which is answered exactly once: at the latest with a failure, when this is
/// destroyed. Every call works from any thread.
class Call : Immovable {
 public:
  Call(Endpoint caller, std::uint64_t number) noexcept
      : caller_(std::move(caller)), number_(number) {}
  ~Call();

  /// An invalid future if it has been answered before.
  Future<void> answer(Result<Bytes> outcome);

 private:
  Endpoint caller_;
  std::uint64_t number_;
  std::atomic<bool> answered_{false};
};

}  // namespace ferry::detail
