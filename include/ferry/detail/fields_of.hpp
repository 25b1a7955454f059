#pragma once

#include <cstddef>
#include <cstdlib>
#include <type_traits>

// Reaches the fields of a plain struct, which C++20 has no reflection for.

namespace ferry::detail::typed {

inline constexpr std::size_t most_fields = 24;

struct AnyField {
  template <class T>
  operator T() const {
    std::abort();  // It is never called, but a type without linkage needs a definition.
  }
};

/// The number of fields is the largest number of initializers that the struct takes.
template <class T, class... Counted>
constexpr std::size_t count_fields() noexcept {
  if constexpr (sizeof...(Counted) <= most_fields && requires { T{Counted()..., AnyField()}; }) {
    return count_fields<T, Counted..., AnyField>();
  } else {
    return sizeof...(Counted);
  }
}

// clang-format off
#define FERRY_DETAIL_FIELDS(number, ...) \
  else if constexpr (count == (number)) { auto& [__VA_ARGS__] = value; return visit(__VA_ARGS__); }

/// Calls `visit` with a reference to each field. If a structured binding here does not compile, the
/// struct has a base class or a C array: use members and `std::array`.
template <class T, class Visit>
// NOLINTNEXTLINE(readability-function-size,readability-function-cognitive-complexity)
auto with_fields(T& value, Visit visit) {
  constexpr std::size_t count = count_fields<std::remove_const_t<T>>();
  static_assert(count <= most_fields, "a struct in a method has at most 24 fields: nest some");
  if constexpr (count == 0) { return visit(); }
  FERRY_DETAIL_FIELDS(1, a)
  FERRY_DETAIL_FIELDS(2, a, b)
  FERRY_DETAIL_FIELDS(3, a, b, c)
  FERRY_DETAIL_FIELDS(4, a, b, c, d)
  FERRY_DETAIL_FIELDS(5, a, b, c, d, e)
  FERRY_DETAIL_FIELDS(6, a, b, c, d, e, f)
  FERRY_DETAIL_FIELDS(7, a, b, c, d, e, f, g)
  FERRY_DETAIL_FIELDS(8, a, b, c, d, e, f, g, h)
  FERRY_DETAIL_FIELDS(9, a, b, c, d, e, f, g, h, i)
  FERRY_DETAIL_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  FERRY_DETAIL_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  FERRY_DETAIL_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  FERRY_DETAIL_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  FERRY_DETAIL_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  FERRY_DETAIL_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  FERRY_DETAIL_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  FERRY_DETAIL_FIELDS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  FERRY_DETAIL_FIELDS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  FERRY_DETAIL_FIELDS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  FERRY_DETAIL_FIELDS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  FERRY_DETAIL_FIELDS(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  FERRY_DETAIL_FIELDS(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  FERRY_DETAIL_FIELDS(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
  FERRY_DETAIL_FIELDS(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
}

#undef FERRY_DETAIL_FIELDS
// clang-format on

}  // namespace ferry::detail::typed
