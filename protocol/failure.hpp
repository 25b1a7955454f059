#pragma once

#include <span>
#include <string>

#include "core/diagnostics/error.hpp"
#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "ferry/error.hpp"

// An error on its way to a peer: its code, and its sentence as text.

namespace ferry::detail {

inline std::string encode_failure(const Error& error) {
  // A failure that has come up a chain of calls has its cause at the end, so the middle is cut.
  constexpr std::size_t half = 497;
  const std::string& sentence = error.message();
  // The reader turns a cause back into `refused`. So does a peer of any version. If the operating
  // system has refused, the handler could not dial its own peer.
  const bool unreachable = error.code() == Errc::refused && error.error_code() != Errc::refused;
  const Errc code = error.cause().value_or(unreachable ? Errc::peer_lost : error.code());
  if (sentence.size() <= 1000) return pack(code, sentence);
  return pack(code, sentence.substr(0, half) + " ... " + sentence.substr(sentence.size() - half));
}

/// A code that tells how this side's own operation or connection ended would mislead, so a peer's
/// report of one becomes `refused`, with that code as its cause.
inline Error decode_failure(std::span<const std::byte> bytes) {
  Errc code{};
  std::string sentence;
  if (!unpack({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, code, sentence)) {
    return {Errc::protocol_error, "the reason is malformed"};
  }
  if (to_string(code) == "unknown") return {Errc::refused, printable(sentence)};
  const bool own = code <= Errc::peer_lost || code == Errc::protocol_error ||
                   code == Errc::queue_full || code == Errc::end_of_stream;
  return own ? Refusals::because_of(code, printable(sentence)) : Error(code, printable(sentence));
}

}  // namespace ferry::detail
