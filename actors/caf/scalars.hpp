#pragma once

#include <span>

#include "actors/caf/content.hpp"

// Writes and reads messages that hold only a few integers and atoms, in the same bytes as `Encoder`
// and `Decoder`. CAF 0.17's serializers cost several times as much as sending such a message. Those
// of CAF 1.x do not, so there both functions decline.

namespace ferry::detail {

inline constexpr std::size_t most_scalars = 4;
inline constexpr std::size_t most_scalar_bytes = 1 + most_scalars * (1 + sizeof(std::uint64_t));

#if CAF_MAJOR_VERSION == 0

/// Returns the number of bytes written, or 0 for any other kind of message.
std::size_t write_scalars(const Content& content,
                          std::span<std::byte, most_scalar_bytes> room) noexcept;

/// Null unless `bytes` are exactly one such message.
SharedContent read_scalars(std::span<const std::byte> bytes);

#else

inline std::size_t write_scalars(const Content& /*content*/,
                                 std::span<std::byte, most_scalar_bytes> /*room*/) noexcept {
  return 0;
}

inline SharedContent read_scalars(std::span<const std::byte> /*bytes*/) { return {}; }

#endif

}  // namespace ferry::detail
