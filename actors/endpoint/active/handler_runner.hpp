#pragma once

#include <optional>

#include "ferry/detail/handler.hpp"
#include "protocol/flow/handler_limits.hpp"
#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

class EndpointState;

/// Calls one peer's handlers, and deals with how they end: sends the reply, or logs the failure.
class HandlerRunner : Immovable {
 public:
  /// `payload` is held in the dispatcher's limits for as long as a task runs.
  using Payload = HandlerLimits::Payload;

  explicit HandlerRunner(EndpointState& endpoint) noexcept : endpoint_(endpoint) {}

  void run(Handler& handler, Parcel& parcel, const Payload& payload) noexcept;
  void run(Handler& handler, ActiveMessage& message, std::shared_ptr<Call> call,
           const Payload& payload) noexcept;
  void run(Handler& handler, ActiveProbe& probe, const Payload& payload) noexcept;

  /// Ends a message that no handler gets. `call` may be null.
  void conclude(HandlerOutcome outcome, Tag id, Call* call) noexcept;

  /// Null for number 0.
  [[nodiscard]] std::shared_ptr<Call> call_of(std::uint64_t number) const;

  /// Any thread. Whether it holds a handle to the endpoint for the next message.
  [[nodiscard]] bool has_spare_handle() const noexcept { return has_spare_handle_; }

  /// Lets go of that handle if it is all that keeps the connection open, or that has ended. This
  /// may destroy the endpoint.
  void review_spare_handle() noexcept;

 private:
  template <class Argument>
  void invoke(Handler& handler, Argument& argument, Tag id, std::shared_ptr<Call> call,
              const Payload& payload) noexcept;
  void follow_up(Handled& handled, Tag id, std::shared_ptr<Call> call,
                 const Payload& payload) noexcept;

  EndpointState& endpoint_;

  /// A handle costs locked instructions, so one that a handler leaves in its message serves the
  /// next.
  std::optional<ActiveMessage> spare_;
  std::atomic<bool> has_spare_handle_{false};
};

}  // namespace ferry::detail
