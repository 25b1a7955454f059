#pragma once

#include "protocol/rma/memory_frames.hpp"

// Argument checks shared by local and remote accesses to a region.

namespace ferry::detail {

/// Checks that a range lies within memory of `size` bytes. `what` names the memory in the error.
inline Result<void> check_range(std::size_t offset, std::size_t length, std::size_t size,
                                std::string_view what) {
  if (is_within(offset, length, size)) return {};
  return make_error(Errc::invalid_argument,
                    "{} bytes at offset {} are not within the {} bytes of {}", length, offset, size,
                    what);
}

/// Checks that a word is in range and aligned. `start` is the memory's address; only its value
/// modulo 8 matters.
inline Result<void> check_word(std::size_t offset, std::size_t width, std::uintptr_t start,
                               std::size_t size, std::string_view what) {
  if (!is_within(offset, width, size)) return check_range(offset, width, size, what);
  if ((start + offset) % width == 0) return {};
  return make_error(Errc::invalid_argument,
                    "the word at offset {} of {} is not aligned to {} bytes", offset, what, width);
}

inline Error unknown_atomic() {
  return {Errc::invalid_argument, "there is no such atomic operation"};
}

}  // namespace ferry::detail
