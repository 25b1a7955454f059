#pragma once

#include <csignal>
#include <thread>

#include "ferry/detail/function.hpp"
#include "ferry/result.hpp"

namespace ferry::detail {

/// Blocks asynchronous signals for a scope. Threads started in it inherit that, so the
/// application's signals go to the application's threads.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked() noexcept;
  ~SignalsBlocked();

 private:
  sigset_t previous_{};
};

/// `name` has at most 15 characters.
Result<std::thread> start_thread(const char* name, Function<void()> body);

}  // namespace ferry::detail
