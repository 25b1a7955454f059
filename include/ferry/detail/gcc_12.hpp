#pragma once

#include <type_traits>

// GCC 12 destroys the members of an aggregate twice if that is a temporary in a `co_await`
// expression. A method's request is often one, so with that compiler such arguments get a warning.

#define FERRY_DETAIL_NAME_IT_FIRST \
  "GCC 12 destroys a temporary struct twice inside co_await: name it first, and pass that name"

namespace ferry::detail {

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ <= 12
inline constexpr bool is_gcc_12 = true;
#else
inline constexpr bool is_gcc_12 = false;
#endif

template <class T>
concept DestroyedTwice =
    is_gcc_12 && std::is_aggregate_v<T> && !std::is_trivially_destructible_v<T>;

}  // namespace ferry::detail
