#pragma once

#include <optional>

#include "actors/endpoint/active/cancellable_calls.hpp"
#include "ferry/detail/handler.hpp"
#include "protocol/flow/handler_limits.hpp"
#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

class EndpointState;

/// Calls the handlers for one peer's messages, and then sends their replies or logs their failures.
class HandlerRunner : Immovable {
 public:
  /// A message's `Payload` counts against the dispatcher's limits while its handler's task runs.
  using Payload = HandlerLimits::Payload;

  explicit HandlerRunner(EndpointState& endpoint) noexcept
      : endpoint_(endpoint), cancellable_(endpoint) {}

  [[nodiscard]] CancellableCalls& cancellable() noexcept { return cancellable_; }

  void run(Handler& handler, Parcel& parcel, const Payload& payload) noexcept;
  void run(Handler& handler, ActiveMessage& message, const std::shared_ptr<Call>& call,
           const Payload& payload) noexcept;
  void run(Handler& handler, ActiveProbe& probe, const Payload& payload) noexcept;

  /// Replies to `call` with `outcome`, or logs a failure. It also serves for a message that reaches
  /// no handler. `call` is null for a message that is not a call.
  void conclude(HandlerOutcome outcome, Tag id, Call* call) noexcept;

  /// Makes the `Call` that answers this message. Null if it is not a call.
  [[nodiscard]] std::shared_ptr<Call> call_of(const Arrival& arrival) const;

  /// Any thread. Whether the runner holds an `Endpoint` handle to reuse for the next message.
  [[nodiscard]] bool has_spare_handle() const noexcept { return has_spare_handle_; }

  /// Drops the spare handle if nothing else keeps the connection open, or if the connection has
  /// ended. This may destroy the endpoint.
  void review_spare_handle() noexcept;

 private:
  template <class Argument>
  Handled invoke(Handler& handler, Argument& argument, const Payload& payload) noexcept;
  void follow_up(Handled& handled, bool cancellable, Tag id, const std::shared_ptr<Call>& call,
                 const Payload& payload) noexcept;

  EndpointState& endpoint_;
  CancellableCalls cancellable_;

  /// Making an `Endpoint` handle costs atomic operations, so a handle that the handler leaves in
  /// its message is reused for the next message.
  std::optional<ActiveMessage> spare_;
  /// Keeps the connection open for the calls that are answered before `review_spare_handle`.
  std::optional<Endpoint> handle_for_calls_;
  std::atomic<bool> has_spare_handle_{false};
};

}  // namespace ferry::detail
