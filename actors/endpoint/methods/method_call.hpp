#pragma once

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/methods/item_receiver.hpp"
#include "actors/endpoint/methods/item_sender.hpp"

namespace ferry::detail {

/// How a handler's error for another signature begins.
inline constexpr std::string_view declared_there = "the method is declared there as ";

/// What the caller's side of a call has in addition if it is a method's.
struct MethodCall {
  void open_streams(std::uint64_t number, Function<void(const Error&)> fail_call) const;
  void close_streams(Tag id, const Result<typed::EncodedReply>& outcome) noexcept;

  /// Adds this side's signature to a handler's complaint about it.
  [[nodiscard]] Error explain(const Error& failure) const;

  const typed::Signature* signature = nullptr;
  std::unique_ptr<CallStreams> streams;
};

}  // namespace ferry::detail
