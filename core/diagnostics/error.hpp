#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "ferry/error.hpp"

// Helpers that build an `Error` from a format string or from `errno`.

namespace ferry::detail {

template <class... Args>
Error make_error(Errc code, fmt::format_string<Args...> sentence, Args&&... args) {
  return {code, fmt::format(sentence, std::forward<Args>(args)...)};
}

/// An error that reads "`action`: the system's text for `number`". Pass `number` explicitly if
/// building `action` could change `errno`.
Error os_error(std::string_view action, int number = errno, Errc code = Errc::system);

struct Refusals {
  /// A `refused` error whose `cause()` is `cause`.
  static Error because_of(Errc cause, const std::string& message);
};

}  // namespace ferry::detail
