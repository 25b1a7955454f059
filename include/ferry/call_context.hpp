#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "ferry/active_message.hpp"

namespace ferry {

/// What a method's handler can learn of its call, by taking this as its last parameter.
class CallContext {
 public:
  Endpoint caller;
  Bytes header;  ///< From the caller's `CallOptions`.
  /// When the handler will be cancelled. A call has one if it was given a timeout among its
  /// options, or was made by a handler that has one.
  std::optional<std::chrono::steady_clock::time_point> deadline;

  /// Why the handler is being cancelled, if it is: `cancelled`, `timed_out`, or the code with which
  /// the connection ended. Any thread.
  [[nodiscard]] std::optional<Errc> cancelled() const noexcept;

 private:
  friend detail::Access;

  CallContext(Endpoint peer, Bytes its_header, std::optional<detail::TimePoint> its_deadline,
              std::shared_ptr<detail::Call> call) noexcept
      : caller(std::move(peer)),
        header(std::move(its_header)),
        deadline(its_deadline),
        state_(std::move(call)) {}

  std::shared_ptr<detail::Call> state_;
};

}  // namespace ferry
