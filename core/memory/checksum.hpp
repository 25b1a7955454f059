#pragma once

#include <cstdint>
#include <string_view>

#include "ferry/tag.hpp"

namespace ferry::detail {

/// Tells damaged bytes from whole ones. It is no defence against forgery.
constexpr std::uint32_t checksum(std::string_view bytes) noexcept {
  const std::uint64_t hash = hash_name(bytes);
  return static_cast<std::uint32_t>(hash ^ (hash >> 32));
}

}  // namespace ferry::detail
