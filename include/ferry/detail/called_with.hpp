#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "ferry/detail/source_line.hpp"

namespace ferry::detail {

/// A parameter that takes whatever `const Handle&` does, and also notes the caller's line. It is
/// for a function with a parameter pack, after which no default argument can do that.
template <class Handle>
class CalledWith {
  template <class T>
  static constexpr bool makes_handle =
      !std::is_base_of_v<Handle, std::remove_cvref_t<T>> && std::is_convertible_v<T, Handle>;

 public:
  template <class T>
    requires(std::is_convertible_v<T, const Handle&> && !makes_handle<T>)
  CalledWith(T&& given, SourceLine its_line = SourceLine::here())
      : handle(std::forward<T>(given)), line(its_line) {}

  /// `made` lives until the call has returned.
  template <class T>
    requires makes_handle<T>
  CalledWith(T&& given, SourceLine its_line = SourceLine::here(),
             std::optional<Handle>&& made = std::nullopt)
      : handle(made.emplace(std::forward<T>(given))), line(its_line) {}

  const Handle& handle;
  SourceLine line;
};

}  // namespace ferry::detail
