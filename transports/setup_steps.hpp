#pragma once

#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "ferry/try.hpp"
#include "transports/setup_channel.hpp"

// Sends and receives the steps of a link's setup. A step is a reason string followed by a value.
// The reason is empty unless the sender declines the transport. A step that declines ends the
// setup, and both sides get `unsupported`.

namespace ferry::detail {

template <class T>
Task<Result<void>> send_step(SetupChannel& channel, Result<T> step, int descriptor = -1) {
  const std::string message = step ? pack(std::string_view(), *step) : pack(step.error().message());
  FERRY_CO_TRY(co_await channel.send(message, descriptor));
  if (!step) co_return Error(Errc::unsupported, step.error().message());
  co_return {};
}

template <class T>
Task<Result<T>> receive_step(SetupChannel& channel) {
  FERRY_CO_TRY(const std::string message, co_await channel.receive());
  std::string reason;
  T step;
  const bool whole = unpack(message, reason, step);
  if (!reason.empty()) co_return Error(Errc::unsupported, printable(reason));
  if (!whole) co_return malformed_setup_message();
  co_return step;
}

}  // namespace ferry::detail
