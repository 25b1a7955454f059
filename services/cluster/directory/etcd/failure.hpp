#pragma once

#include "ferry/error.hpp"

namespace ferry::detail::directory {

/// Why a request to one etcd server failed, and what that says about trying another.
struct Failure : Error {
  enum class Kind : std::uint8_t {
    final,       ///< Any server would say the same.
    no_effect,   ///< This server could not be used, and did nothing.
    unanswered,  ///< The request may have taken effect.
    bad_token,   ///< It did nothing, and wants the password again.
    outdated,    ///< The revision is no longer kept, or the changes since are too many to read.
  };

  explicit Failure(const Error& error, Kind its_kind = Kind::final) noexcept
      : Error(error), kind(its_kind) {}

  Kind kind;
};

}  // namespace ferry::detail::directory
