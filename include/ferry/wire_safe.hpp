#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

// Which types may be sent as their raw bytes.

namespace ferry {
namespace detail {

/// Recognizes `std::complex<Part>` and similar types by their members, because `<complex>` is slow
/// to compile.
template <class T, class Part>
concept ComplexOf = requires(const T& number) {
  requires std::is_same_v<typename T::value_type, Part> && sizeof(T) == 2 * sizeof(Part);
  number.real();
  number.imag();
};

}  // namespace detail

/// Specialize as true for a struct whose bytes mean the same in another process: it holds no
/// pointer, and every bit pattern is a valid value. Padding travels as it is.
template <class T>
inline constexpr bool enable_wire_safe =
    (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) || std::is_same_v<T, std::byte> ||
    detail::ComplexOf<T, float> || detail::ComplexOf<T, double>;

template <class T, std::size_t N>
inline constexpr bool enable_wire_safe<std::array<T, N>> = enable_wire_safe<T>;

/// Types that may be sent as their raw bytes. A pointer cannot opt in.
template <class T>
concept WireSafe = enable_wire_safe<std::remove_cv_t<T>> && std::is_trivially_copyable_v<T> &&
                   !std::is_pointer_v<T> && !std::is_member_pointer_v<T>;

/// A vector, an array or a span of such values.
template <class Range>
concept WireSafeRange = requires(const Range& range) {
  requires WireSafe<typename decltype(std::span(range))::value_type>;
};

}  // namespace ferry
