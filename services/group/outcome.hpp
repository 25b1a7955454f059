#pragma once

#include <string>

#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "ferry/message.hpp"

// How rank 0 tells the others the outcome of a barrier or of forming the group: an empty message
// for success, or else an error. The error keeps its code, unlike other errors from a peer, because
// it applies to every rank alike.

namespace ferry::detail {

inline std::string encode_outcome(const Result<void>& outcome) {
  return outcome ? "" : pack(outcome.error().code(), outcome.error().message());
}

inline Result<void> decode_outcome(const Result<Message>& message) {
  if (!message) return message.error();
  if (message->data.empty()) return {};
  Errc code{};
  std::string sentence;
  if (!unpack(message->data.text(), code, sentence))
    return Error(Errc::protocol_error, "rank 0 sent a malformed outcome");
  return Error(code, printable(sentence));
}

}  // namespace ferry::detail
