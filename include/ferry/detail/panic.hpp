#pragma once

#include <string_view>

#include "ferry/error.hpp"

// Aborting on misuse of the API.

namespace ferry::detail {

/// Reports a bug in the calling program on standard error and aborts, in every build type.
[[noreturn]] void panic(std::string_view what, std::string_view cause = {}) noexcept;
[[noreturn]] void panic(std::string_view what, const Error& cause) noexcept;

/// Dereferences the pointer inside a handle, which is null once the handle was moved from.
template <class Pointer>
auto& live(const Pointer& pointer, const char* handle_type) noexcept {
  if (!pointer) [[unlikely]] {
    panic("use of a moved-from or consumed handle", handle_type);
  }
  return *pointer;
}

}  // namespace ferry::detail
