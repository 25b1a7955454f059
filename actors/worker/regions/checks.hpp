#pragma once

#include "protocol/rma/memory_frames.hpp"

namespace ferry::detail {

/// `what` names the memory, and `size` is its size.
inline Result<void> check_range(std::size_t offset, std::size_t length, std::size_t size,
                                std::string_view what) {
  if (is_within(offset, length, size)) return {};
  return make_error(Errc::invalid_argument,
                    "{} bytes at offset {} are not within the {} bytes of {}", length, offset, size,
                    what);
}

/// `start` is the memory's address, or equal to that modulo 8.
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
