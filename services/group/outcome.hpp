#pragma once

#include <string>

#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "ferry/message.hpp"

// Rank 0's word on something that the whole group waits for: nothing, or an error. Unlike a
// peer's own failure, it keeps its code, because it is as true here as there.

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
