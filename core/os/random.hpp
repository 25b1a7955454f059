#pragma once

#include <sys/random.h>

#include <array>
#include <cstdint>

#include "core/diagnostics/error.hpp"
#include "ferry/result.hpp"

// Random secrets and ids.

namespace ferry::detail {

/// 128 bits that nobody can guess.
using Nonce = std::array<std::uint64_t, 2>;

inline Result<Nonce> make_nonce() {
  Nonce nonce{};
  if (::getentropy(nonce.data(), sizeof nonce) != 0) return os_error("cannot get random bytes");
  return nonce;
}

}  // namespace ferry::detail
